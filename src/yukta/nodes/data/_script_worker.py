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

_MAY_HOLD_BIG_INTEGER = re.compile(rb"\d{16}|\de\+?\d\d")

# A JavaScript number holds whole values exactly only up to 2^53. Larger integers therefore go in as
# BigInt, and such a number may come out only if it went in as a decimal.
_RUNNER = r"""
(source, globals, careful) => {
  const { parse, stringify, rawJSON } = JSON, decimals = new Set();
  const isInexact = (n) => Number.isInteger(n) && !Number.isSafeInteger(n);
  const revive = (key, value, { source }) => {
    if (!isInexact(value) && value !== Infinity && value !== -Infinity) return value;
    if (/^-?\d+$/.test(source)) return BigInt(source);
    decimals.add(value);
    return value;
  };
  const replace = (key, value) => {
    const refuse = (why) => { throw `The result${key && `'s field '${key}'`} ${why}`; };
    if (typeof value === "bigint") return rawJSON(String(value));
    if (typeof value === "number") {
      if (!Number.isFinite(value)) refuse(`is ${value}, which JSON cannot hold`);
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
"""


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
            careful = bool(_MAY_HOLD_BIG_INTEGER.search(given))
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
