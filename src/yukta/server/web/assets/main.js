// What every page does.

import "./actions.js";
import { decorate } from "./decorate.js";
import { $$, on } from "./dom.js";
import { refreshLater } from "./live.js";

decorate(document);
refreshLater();

on("click", "#theme", () => {
  const root = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
  const age = root.dataset.theme === preferred ? 0 : 365 * 86400;
  document.cookie = `theme=${root.dataset.theme}; path=/; max-age=${age}; samesite=lax`;
});

on("input", "#search", (search) => {
  const wanted = search.value.toLowerCase().replaceAll("_", " ");
  for (const item of $$("[data-searched]")) {
    item.hidden = !item.textContent.toLowerCase().replaceAll("_", " ").includes(wanted);
  }
});

on("submit", "[action='/sign-out']", () => sessionStorage.clear());
on("change", "[data-submits-on-change]", (form) => form.requestSubmit());

// People pick times in their own zone, and URLs hold them in UTC.
for (const input of $$("[data-moment]")) {
  const moment = new Date(input.dataset.moment);
  if (input.dataset.moment) input.valueAsNumber = moment - moment.getTimezoneOffset() * 60_000;
  input.form.addEventListener("formdata", ({ formData }) => {
    if (input.value) formData.set(input.name, new Date(input.value).toISOString());
  });
}
