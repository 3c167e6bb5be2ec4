// A textarea for code. Its own text is transparent; the lines in view are painted behind it.

import { coloured } from "./decorate.js";
import { $, element } from "./dom.js";

const INDENT = "  ";

export const area = $(".code-area textarea");
const painted = $(".code-area .painted");
const lineHeight = () => parseFloat(getComputedStyle(area).lineHeight);

let marked = new Map();
let mayLeave = false;

function paint() {
  const first = Math.max(0, Math.floor(area.scrollTop / lineHeight()) - 1);
  const count = Math.ceil(area.clientHeight / lineHeight()) + 2;
  const rows = area.value.split("\n", first + count).slice(first).map((text, index) => {
    const number = first + index + 1;
    const row = element("div", "", element("i", "", number), element("span", "", ...coloured(text)));
    if (marked.has(number)) row.dataset.state = marked.get(number);
    return row;
  });
  painted.style.setProperty("--left", `${-area.scrollLeft}px`);
  painted.style.translate = `0 ${first * lineHeight() - area.scrollTop}px`;
  painted.replaceChildren(...rows);
}

/** Tints lines, given as a map from their numbers to a state. */
export function mark(lines) {
  marked = lines;
  paint();
}

export const lineAt = (offset) => area.value.slice(0, offset).split("\n").length;

export function goTo(line, column = 1) {
  const offset = area.value.split("\n", line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  area.setSelectionRange(offset + column - 1, offset + column - 1);
  area.focus();
  area.scrollTop = line * lineHeight() - area.clientHeight / 3;
}

// The one way to change a textarea that its undo remembers.
const type = (text) => document.execCommand("insertText", false, text);

const lineStart = () => area.value.slice(0, area.selectionStart).lastIndexOf("\n") + 1;

function indent(isOutward) {
  if (area.selectionStart === area.selectionEnd && !isOutward) return type(INDENT);
  const start = lineStart();
  const lines = area.value.slice(start, area.selectionEnd);
  const changed = isOutward ? lines.replace(/^ {1,2}/gm, "") : lines.replace(/^(?=.)/gm, INDENT);
  area.selectionStart = start;
  type(changed);
  area.selectionStart = start;
}

function breakLine() {
  const [lead] = area.value.slice(lineStart(), area.selectionStart).match(/^ *(- )?/);
  type("\n" + " ".repeat(lead.length));
}

area.addEventListener("keydown", (event) => {
  const edit = { Tab: !mayLeave && indent, Enter: breakLine }[event.key];
  if (event.key !== "Shift") mayLeave = event.key === "Escape";
  if (!edit || event.isComposing) return;
  event.preventDefault();
  edit(event.shiftKey);
});

area.addEventListener("input", paint);
area.addEventListener("scroll", paint);
new ResizeObserver(paint).observe(area);
