// What only the browser can add to the server's HTML: local times, and colour in code.

import { $$, element } from "./dom.js";

const TOKEN = new RegExp(
  [
    /(?<key>"(?:[^"\\\n]|\\.)*"(?=\s*:)|(?<=^\s*(?:- )?|[{,] ?)[\w.$-]+(?=:(?: |$)))/,
    /(?<string>"(?:[^"\\\n]|\\.)*"|(?<=[:-] )'(?:[^'\n]|'')*')/,
    /(?<comment>(?<=^| )#(?: .*|$))/,
    /(?<literal>(?<=^\s*|[:,-] )(?:-?\d[\d.eE+-]*|true|false|null)(?=[,}\]]|$))/,
  ].map((form) => form.source).join("|"),
  "gm",
);
const LONGEST_COLOURED = 5000;

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const UNITS = { day: 86400, hour: 3600, minute: 60 };
const relative = new Intl.RelativeTimeFormat("en");

export const TIME_FORMATS = {
  clock: new Intl.DateTimeFormat(undefined, { ...CLOCK, fractionalSecondDigits: 3 }).format,
  full: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...CLOCK }).format,
  relative(moment) {
    const seconds = (moment - Date.now()) / 1000;
    const [unit, size] = Object.entries(UNITS).find(([, size]) => Math.abs(seconds) >= size) ?? [];
    if (!unit) return seconds > 1 ? "in under a minute" : "just now";
    return relative.format(Math.round(seconds / size), unit);
  },
};

/** JSON or YAML as strings and spans. It is never parsed, so every digit stays. */
export function coloured(text) {
  if (text.length > LONGEST_COLOURED) return [text];
  const pieces = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    pieces.push(text.slice(end, match.index), element("span", kind, match[0]));
    end = match.index + match[0].length;
  }
  return [...pieces, text.slice(end)];
}

export function decorate(root) {
  for (const time of $$("time", root)) {
    time.textContent = TIME_FORMATS[time.dataset.shown](new Date(time.dateTime));
    time.title = time.dateTime;
  }
  for (const code of $$("[data-code]", root)) code.replaceChildren(...coloured(code.textContent));
}
