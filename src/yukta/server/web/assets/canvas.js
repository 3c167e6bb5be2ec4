// The graph's viewport: pan and zoom by pointer, wheel, pinch and keyboard.

import { $, on } from "./dom.js";

const MARGIN = 32;
const [SMALLEST, READABLE, COMFORTABLE, LARGEST] = [0.01, 0.5, 0.8, 2];
const LEAST_FOR_TEXT = 0.3;
const DRAG = 4; // Pixels, below which it is a click.

const viewport = $(".viewport");
export const scene = $(".scene");

const view = { x: 0, y: 0, scale: 1 };
const pointers = new Map();
let travelled = 0;
let isPlacedByHand = false;

const clamp = (least, value, most) => Math.max(least, Math.min(value, most));

function move(x, y, scale = view.scale) {
  Object.assign(view, { x, y, scale });
  scene.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  scene.classList.toggle("far", scale < LEAST_FOR_TEXT);
}

function pan(dx, dy) {
  isPlacedByHand = true;
  move(view.x + dx, view.y + dy);
}

function zoom(factor, point) {
  const frame = viewport.getBoundingClientRect();
  const [x, y] = point ? [point.x - frame.x, point.y - frame.y] : [frame.width / 2, frame.height / 2];
  const ratio = clamp(SMALLEST, view.scale * factor, LARGEST) / view.scale;
  isPlacedByHand = true;
  move(x - (x - view.x) * ratio, y - (y - view.y) * ratio, view.scale * ratio);
}

/** Shows all of the graph or, if that would be too small to read, its beginning. */
function fit(mustBeReadable) {
  const { width, height } = viewport.getBoundingClientRect();
  const box = scene.getBBox();
  if (!box.width || !width) return;
  const across = (width - MARGIN) / box.width;
  const whole = Math.min(1, across, (height - 2 * MARGIN) / box.height);
  const scale = mustBeReadable && whole < READABLE ? clamp(READABLE, across, COMFORTABLE) : whole;
  const first = $(".node", scene);
  const firstMiddle = first.transform.baseVal[0].matrix.e + $("rect", first).width.baseVal.value / 2;
  const middle = box.width * scale > width ? firstMiddle : box.x + box.width / 2;
  const top = Math.max(MARGIN, (height - box.height * scale) / 2);
  move(width / 2 - middle * scale, top - box.y * scale, scale);
}

export const frame = () => isPlacedByHand || fit(true);

export function reveal(node) {
  const [outer, inner] = [viewport, $("rect", node)].map((each) => each.getBoundingClientRect());
  const offset = (low, high) =>
    inner[low] >= outer[low] && inner[high] <= outer[high]
      ? 0
      : (outer[low] + outer[high] - inner[low] - inner[high]) / 2;
  const [dx, dy] = [offset("left", "right"), offset("top", "bottom")];
  if (dx || dy) pan(dx, dy);
}

const KEYS = {
  "+": () => zoom(1.25),
  "=": () => zoom(1.25),
  "-": () => zoom(0.8),
  0: () => fit(false),
  ArrowLeft: () => pan(60, 0),
  ArrowRight: () => pan(-60, 0),
  ArrowUp: () => pan(0, 60),
  ArrowDown: () => pan(0, -60),
};

on("click", ".zoom button", (button) => KEYS[button.dataset.key]());
on("focusin", ".node:focus-visible", reveal);
on("dragstart", ".node", (_, event) => event.preventDefault());

on("keydown", ".viewport", (_, event) => {
  if (!(event.key in KEYS) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key]();
});

viewport.addEventListener("wheel", (event) => {
  event.preventDefault();
  if (!event.ctrlKey && !event.metaKey) pan(-event.deltaX, -event.deltaY);
  else zoom(Math.exp(-clamp(-25, event.deltaY, 25) / 100), event);
});

viewport.addEventListener("pointerdown", (event) => {
  if (!pointers.size) travelled = 0;
  if (event.button === 0) pointers.set(event.pointerId, event);
});

addEventListener("pointermove", (event) => {
  const before = pointers.get(event.pointerId);
  if (!before) return;
  pointers.set(event.pointerId, event);
  const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
  const other = [...pointers.values()].find((each) => each !== event);
  travelled += distance(before, event);
  if (other) zoom(distance(event, other) / (distance(before, other) || 1), other);
  else if (travelled > DRAG) pan(event.x - before.x, event.y - before.y);
});

for (const type of ["pointerup", "pointercancel"]) {
  addEventListener(type, (event) => pointers.delete(event.pointerId));
}

viewport.addEventListener("click", (event) => {
  if (event.detail && travelled > DRAG) {
    event.preventDefault();
    event.stopPropagation();
  }
});

new ResizeObserver(frame).observe(viewport);
