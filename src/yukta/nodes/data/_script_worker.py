"""A program that runs scripts, one at a time, each in a new JavaScript engine.

It reads two lines, the script as a JSON string and its globals as a JSON object, and answers with
one: `=` and the result, or `!` and an error. Its arguments are the limits, in seconds and bytes,
and then where to find modules. It imports nothing of Yukta's, so that it starts quickly.
"""

import json
import os
import re
import select
import signal
import sys
import threading

_MAY_BE_INEXACT = r"[\d.]{16}|\d[eE][-+]?\d\d|-0\.0\b"

# A JavaScript number holds whole values exactly only up to 2^53. Larger integers therefore go in as
# BigInt, and such a number may come out only if it went in as a decimal. A decimal that it cannot
# hold goes in as a LongDecimal, which comes out with its digits.
_RUNNER = r"""
(source, globals, careful) => {
  const { parse, stringify, rawJSON } = JSON, decimals = new Set();
  let hasNegativeZero = false;
  const isInexact = (n) => Number.isInteger(n) && !Number.isSafeInteger(n);
  const isWhole = (text) => /^-?\d+$/.test(text);
  const significant = (text) => /[1-9](\d*[1-9])?/.exec(text.split(/e/i)[0].replace(".", ""))?.[0];
  const isLong = (value, text) =>
    typeof value === "number" && text && !isWhole(text) &&
    significant(text) !== significant(value.toExponential());

  class LongDecimal {
    #digits;
    constructor(digits) {
      this.#digits = digits;
      // Code that takes it for an object and copies its fields would lose it without a word.
      Object.defineProperty(this, "value", { enumerable: true, get: () => this.valueOf() });
    }
    toString() { return this.#digits; }
    toJSON() { return rawJSON(this.#digits); }
    valueOf() {
      throw new TypeError(`${this} has more digits than a JavaScript number; pass it on as it ` +
        "is, or use String(x) for its digits or Number(x) for the nearest number");
    }
    [Symbol.toPrimitive](hint) {
      if (hint === "default") return this.valueOf();
      return hint === "string" ? this.#digits : Number(this.#digits);
    }
  }

  const revive = (key, value, { source }) => {
    if (typeof value !== "number") return value;
    if (isWhole(source)) return Number.isSafeInteger(value) ? value : BigInt(source);
    if (isLong(value, source)) return new LongDecimal(source);
    if (isInexact(value)) decimals.add(value);
    hasNegativeZero ||= Object.is(value, -0);
    return value;
  };
  JSON.parse = (text, reviver) => {
    if (!MAY_BE_INEXACT.test(text)) return parse(text, reviver);
    return parse(text, function (key, value, context) {
      const exact = isLong(value, context.source) ? new LongDecimal(context.source) : value;
      return typeof reviver === "function" ? reviver.call(this, key, exact, context) : exact;
    });
  };
  const replace = (key, value) => {
    const refuse = (why) => { throw `The result${key && `'s field '${key}'`} ${why}`; };
    if (typeof value === "bigint") return rawJSON(String(value));
    if (typeof value === "number") {
      if (!Number.isFinite(value)) refuse(`is ${value}, which JSON cannot hold`);
      if (hasNegativeZero && Object.is(value, -0)) return rawJSON("-0.0");
      if (!isInexact(value) || Math.abs(value) >= 1e21) return value;
      if (decimals.has(value)) return rawJSON(value.toExponential());
      refuse(`is ${value}, which is past 2^53 and may have been rounded; use a BigInt`);
    }
    if (typeof value !== "object") return value;
    if (value instanceof Promise) refuse("is a promise, and a script cannot wait");
    if (value instanceof Map) return Object.fromEntries(value);
    return value instanceof Set ? [...value] : value;
  };
  try {
    const { start, ...message } = parse(globals, careful ? revive : undefined);
    const { payload, metadata } = message;
    Object.assign(globalThis, { message, payload, metadata, start });
    return "=" + (stringify((0, eval)(parse(source)), replace) ?? "null");
  } catch (error) {
    if (error === null || error?.message === "out of memory") throw error;
    const line = /<input>:(\d+)/.exec(error?.stack)?.[1];
    const text = error?.constructor === Object ? stringify(error) : String(error);
    return "!" + stringify(`${text}${line ? ` (line ${line})` : ""}`.toWellFormed());
  }
}
""".replace("MAY_BE_INEXACT", f"/{_MAY_BE_INEXACT}/")


def main() -> None:
    seconds, max_bytes, *sys.path = sys.argv[1:]
    import quickjs

    threading.Thread(target=_exit_with_the_server, daemon=True).start()
    runner = quickjs.Context().compile(_RUNNER)
    out_of_memory = json.dumps(f"It needs more than yukta.script.max-memory ({max_bytes} bytes)")
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    while (source := requests.readline()) and (given := requests.readline()):
        # The signal ends this process, even inside a built-in that would not heed an interrupt.
        signal.setitimer(signal.ITIMER_PROF, float(seconds))
        engine = quickjs.Context()
        engine.set_memory_limit(int(max_bytes))
        try:
            careful = bool(re.search(_MAY_BE_INEXACT.encode(), given))
            answer = engine.eval_bytecode(runner)(source.decode(), given.decode(), careful)
        except (quickjs.JSException, MemoryError):
            answer = "!" + out_of_memory
        signal.setitimer(signal.ITIMER_PROF, 0)
        answers.write(answer.encode() + b"\n")
        answers.flush()
        del engine, answer, given


def _exit_with_the_server() -> None:
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


if __name__ == "__main__":
    main()
