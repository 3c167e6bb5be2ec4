// A workflow's page: paints the run's state on the graph, which is itself sent only once.

import { frame, reveal, scene } from "./canvas.js";
import { $, $$, on } from "./dom.js";
import { goSoftly } from "./live.js";
import "./log.js";
import "./main.js";

const panel = $("#panel");
const { definition } = panel.dataset;
const nodes = new Map($$(".node", scene).map((node) => [node.dataset.node, node]));
const edges = $$(".edge", scene);
const painted = new Map();
let chosen;

function paintNode(node, [state, icon, counts, flag]) {
  node.dataset.state = state;
  node.ariaLabel = [node.dataset.node, state.toLowerCase(), counts, flag].filter(Boolean).join(", ");
  $("use", node).setAttribute("href", `#i-${icon}`);
  $(".counts", node).textContent = counts;
  $(".flag", node).textContent = flag;
}

function paint() {
  if (panel.dataset.definition !== definition && !$("dialog[open]")) location.reload();
  const marks = new Map(Object.entries(JSON.parse(panel.dataset.marks)));
  for (const [id, mark] of marks) {
    if (painted.get(id) !== String(mark)) paintNode(nodes.get(id), mark);
    painted.set(id, String(mark));
  }
  for (const edge of marks.size ? edges : []) {
    const [hasEmitted, hasReceived] = [marks.get(edge.dataset.source)[5], marks.get(edge.dataset.target)[4]];
    edge.classList.toggle("idle", !hasEmitted || !hasReceived);
  }
  choose(nodes.get(panel.dataset.node));
}

function choose(node) {
  if (node === chosen) return;
  chosen?.removeAttribute("aria-current");
  chosen = node;
  if (!node) return;
  node.setAttribute("aria-current", "true");
  reveal(node);
  if (matchMedia("(width < 900px)").matches) panel.scrollIntoView({ block: "start" });
  else if (node.matches(":focus-visible")) $("#close").focus();
}

on("keydown", "body", (_, event) => {
  if (event.key !== "Escape" || !chosen || $("dialog[open]")) return;
  chosen.focus();
  goSoftly($("#close").href);
});

// The next start is often the last one again. It is kept for this tab only, until signing out.
const payload = $("#start textarea");
if (payload) payload.value = sessionStorage.getItem(location.pathname);
on("submit", "#start form", () => sessionStorage.setItem(location.pathname, payload.value));

frame();
paint();
document.addEventListener("refreshed", paint);
