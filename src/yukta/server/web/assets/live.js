// Keeps a page up to date by asking for it again. The cost is the same however busy a run is.

import { decorate } from "./decorate.js";
import { $, $$, morph, on, parse } from "./dom.js";

const PATIENCE = 30_000;
const REST = 4; // Between two requests, this many times what the last one took.

let timer, latest;

export async function refresh() {
  clearTimeout(timer);
  const began = performance.now();
  const mine = (latest = Symbol());
  const page = await fetchPage();
  if (mine !== latest) return;
  $("#offline").hidden = Boolean(page);
  if (page) show(page);
  refreshLater(REST * (performance.now() - began));
}

export function refreshLater(atLeast = 0) {
  const seconds = $("[data-every]")?.dataset.every;
  const delay = Math.max(seconds * 1000, Math.min(atLeast, 10_000));
  if (seconds) timer = setTimeout(() => document.hidden || refresh(), delay);
}

async function fetchPage() {
  try {
    const options = { headers: { "x-refresh": "1" }, signal: AbortSignal.timeout(PATIENCE) };
    const response = await fetch(location.href, options);
    if (response.ok) return parse(await response.text());
    if (response.status < 500) location.reload(); // Signed out, or it is gone: the page will say.
  } catch {
    // The server is away, which the caller shows.
  }
}

function show(page) {
  decorate(page);
  for (const old of $$("[data-live]")) morph(old, page.getElementById(old.id) ?? old);
  document.dispatchEvent(new Event("refreshed"));
}

export function goSoftly(href) {
  history.replaceState(null, "", href);
  return refresh();
}

on("click", "a[data-soft]", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  goSoftly(link.getAttribute("href"));
});

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && $("[data-every]")) refresh();
});
