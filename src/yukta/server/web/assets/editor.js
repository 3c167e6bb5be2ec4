// The editor. The server reads, checks, draws and rewrites the text; here it is only ever text.

import { explain, toast } from "./actions.js";
import { frame, scene } from "./canvas.js";
import { area, goTo, lineAt, mark } from "./code-area.js";
import { $, $$, on, parse } from "./dom.js";
import "./main.js";

const PAUSE_MS = 250;

const form = $("#editor");
let { format } = form.dataset;
let pristine = area.value;
let timer, checked, isChecking, isSaving;

async function post(url, fields) {
  const body = new URLSearchParams({ text: area.value, format, ...fields });
  const response = await fetch(url, { method: "POST", body });
  if (response.status === 401) throw new Error("Sign in again in another tab, and then go on here.");
  if (response.headers.get("content-type").includes("json")) throw new Error(explain(await response.json()));
  const page = parse(await response.text());
  if ($("#apology", page)) throw new Error($("#apology", page).textContent);
  return page;
}

const complain = (error) => toast(error.message, true);

const preview = (fields) =>
  post("/editor/preview", { workflowId: form.dataset.workflow, line: lineAt(area.selectionStart), ...fields });

function show(page) {
  const findings = $$("#findings button", page).reverse();
  mark(new Map(findings.map(({ dataset }) => [Number(dataset.line), dataset.state])));
  $("#findings").replaceChildren(...$("#findings", page).children);
  const drawing = $("#drawing", page);
  scene.classList.toggle("stale", !drawing);
  if (drawing) scene.replaceChildren(...drawing.children);
  frame();
}

// One check at a time, and one more if the text has changed meanwhile.
async function check() {
  if (isChecking) return;
  isChecking = true;
  do {
    checked = area.value;
    await preview().then((page) => checked === area.value && show(page), complain);
  } while (checked !== area.value);
  isChecking = false;
}

function checkSoon() {
  clearTimeout(timer);
  timer = setTimeout(check, PAUSE_MS);
}

async function rewrite(wanted) {
  const text = area.value;
  const rewritten = $("#rewritten", await preview({ rewriteAs: wanted }));
  if (text !== area.value) return;
  // A text that cannot be read in one format may have been pasted in the other.
  if (rewritten) area.value = rewritten.value;
  if (pristine === text) pristine = area.value;
  format = wanted;
  mark(new Map());
  check();
}

async function save(tag) {
  const text = area.value;
  const page = await post(location.href, { ifMatch: tag });
  if ($("#destination", page)) {
    pristine = text;
    location.assign($("#destination", page).getAttribute("href"));
  } else if ($("#choice", page)) {
    $("#conflict").replaceChildren($("#choice", page));
    $("#conflict").showModal();
    check();
  } else {
    show(page);
    toast("Nothing was saved: the text has problems.", true);
  }
}

async function saveOnce(tag) {
  if (isSaving) return;
  isSaving = true;
  clearTimeout(timer);
  await save(tag).catch(complain);
  isSaving = false;
}

function goToNode(id) {
  const isDefinition = (line) => line.match(/nodeId"?: *["']?(.*?)["']?(,.*|}.*)?$/)?.[1] === id;
  const index = area.value.split("\n").findIndex(isDefinition);
  if (index >= 0) goTo(index + 1);
}

on("submit", "#editor", (_, event) => {
  event.preventDefault();
  saveOnce(form.dataset.tag);
});

on("submit", "#choice", (choice, event) => {
  event.preventDefault();
  $("#conflict").close();
  if (event.submitter.value === "mine") return saveOnce(choice.dataset.tag);
  pristine = area.value;
  location.reload();
});

on("change", "[name=format]", async (radio) => {
  await rewrite(radio.value).catch(complain);
  $(`[name=format][value=${format}]`).checked = true;
});

on("keydown", "body", (_, event) => {
  if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  form.requestSubmit();
});

on("click", "#findings button", ({ dataset }) => goTo(Number(dataset.line), Number(dataset.column)));
on("click", ".node", (node) => goToNode(node.dataset.node));
area.addEventListener("input", checkSoon);
if (!form.dataset.workflow) area.addEventListener("click", checkSoon);
addEventListener("beforeunload", (event) => area.value !== pristine && event.preventDefault());

check();
if (form.dataset.node) goToNode(form.dataset.node);
