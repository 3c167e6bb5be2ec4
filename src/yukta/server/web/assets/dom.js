// Making and changing elements. Data only ever goes in as text.

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** Handles an event on any element that matches, now or later. */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  });
}

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

/** Makes `old` look like `fresh`, keeping focus, selection, typed text and what is open. */
export function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!old.hasAttribute("data-kept")) morphChildren(old, fresh);
}

// A child with an id stays that child, so a form never comes to stand for something else.
function morphChildren(old, fresh) {
  const kindOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  const spare = Map.groupBy(old.childNodes, kindOf);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(kindOf(child))?.shift(), child]);
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) morph(kept, child);
    // Moving an element would close it or take its focus, so the text between them gives way.
    while (kept instanceof Element && next instanceof Text) next = next.nextSibling;
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
}
