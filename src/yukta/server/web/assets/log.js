// <run-log>: the end of a run's log, or of one node's, following the REST stream.

import { TIME_FORMATS } from "./decorate.js";
import { element } from "./dom.js";

const MOST_LINES = 500;
const BATCH_MS = 100;

class RunLog extends HTMLElement {
  #source;
  #timer;
  #unshown = [];
  #total = 0;

  connectedCallback() {
    this.#source = new EventSource(this.dataset.source);
    this.#source.onmessage = ({ data }) => this.#take(JSON.parse(data));
    // The server ends the stream with the run. Otherwise the browser resumes it.
    this.#source.onerror = () => "ended" in this.dataset && this.#source.close();
  }

  disconnectedCallback() {
    this.#source.close();
  }

  #take(entry) {
    if (this.dataset.node && entry.pluginId !== this.dataset.node) return;
    this.#total++;
    if (this.#unshown.push(entry) > MOST_LINES) this.#unshown.shift();
    this.#timer ??= setTimeout(() => this.#show(), BATCH_MS);
  }

  #show() {
    const isAtTheEnd = this.scrollHeight - this.scrollTop - this.clientHeight < 40;
    this.append(...this.#unshown.splice(0).map((entry) => this.#line(entry)));
    while (this.childElementCount > MOST_LINES) this.firstChild.remove();
    if (this.#total > MOST_LINES) {
      this.firstChild.replaceWith(element("p", "hint", "Earlier lines are left out here."));
    }
    if (isAtTheEnd) this.scrollTop = this.scrollHeight;
    this.#timer = undefined;
  }

  #line({ timestamp, level, pluginId, message }) {
    const time = element("span", "when", TIME_FORMATS.clock(new Date(timestamp)));
    const source = pluginId && !this.dataset.node ? element("b", "", `${pluginId} `) : "";
    return element("p", level, time, element("span", "", source, message));
  }
}

customElements.define("run-log", RunLog);
