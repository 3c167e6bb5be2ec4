// Forms with `data-call` are calls of the REST API. `data-then` says what follows a success.

import { $, on } from "./dom.js";
import { refresh } from "./live.js";

const THEN = {
  refresh: (answer) => refresh().then(() => toast(answer.message)),
  reload: () => location.reload(),
  path: () => location.assign(location.pathname),
  home: () => location.assign("/"),
  run: ({ data }) => location.assign(`?exec=${encodeURIComponent(data.executionId)}`),
};

const busy = new WeakSet();
let fading;

export function toast(text, isRefusal = false) {
  const shown = $("#toast");
  shown.textContent = text;
  shown.className = isRefusal ? "refused" : "";
  clearTimeout(fading);
  fading = setTimeout(() => shown.replaceChildren(), isRefusal ? 10_000 : 2500);
}

export const explain = ({ message, errors = [] }) =>
  [message, ...errors.map((error) => `${error.field}: ${error.message}`)].join("\n");

// What was typed as JSON is sent as typed: a round trip through numbers would lose digits.
function bodyOf(form, submitter) {
  const fields = new Map(new FormData(form, submitter));
  if (submitter?.name) fields.set(submitter.name, submitter.value);
  const members = [...fields]
    .filter(([, text]) => text.trim())
    .map(([name, text]) => {
      const isJson = $(`[name="${name}"][data-json]`, form);
      if (isJson) JSON.parse(text);
      return `"${name}":${isJson ? text : JSON.stringify(text)}`;
    });
  return `{${members.join()}}`;
}

async function call(form, submitter) {
  const response = await fetch(form.action, {
    method: form.dataset.call,
    headers: { "content-type": "application/json" },
    body: bodyOf(form, submitter),
  });
  if (response.status === 401) location.reload();
  const answer = await response.json();
  if (!response.ok) throw new Error(explain(answer));
  return answer;
}

on("submit", "form[data-call]", async (form, event) => {
  event.preventDefault();
  if (busy.has(form)) return;
  busy.add(form);
  const refusal = $("output", form);
  try {
    const answer = await call(form, event.submitter);
    form.closest("dialog")?.close();
    THEN[form.dataset.then](answer);
  } catch (error) {
    if (refusal && form.checkVisibility()) refusal.textContent = error.message;
    else toast(error.message, true);
  } finally {
    busy.delete(form);
  }
});

// The next approval moves up under the pointer, and a double click must not answer it.
on("click", ".decision button", (_, event) => event.detail > 1 && event.preventDefault());

on("click", "[data-opens]", (button) => {
  const dialog = document.getElementById(button.dataset.opens);
  $("output", dialog).replaceChildren();
  dialog.showModal();
});

on("click", "[data-closes]", (button) => button.closest("dialog").close());

on("keydown", "dialog textarea", (area, event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) area.form.requestSubmit();
});
