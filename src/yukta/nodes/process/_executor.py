"""PROCESS_EXECUTOR."""

import math
import re
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import attrs
import trio

from yukta.expressions import Text, stray_braces
from yukta.model import (
    BadInput,
    CallFailed,
    InDoubt,
    Json,
    JsonObject,
    Message,
    as_text,
    extend_path,
    quoted,
    read_json,
)
from yukta.plugin import (
    KEEP,
    Context,
    Fallback,
    OptionError,
    Output,
    Site,
    in_thread,
    option,
    processor,
)
from yukta.settings import Settings

from .._common import (
    DEFAULT_MAX_BYTES,
    FailureMode,
    check_routing,
    checking,
    routed_port,
    routed_ports,
)
from .._environment import inherited_environment
from .._slots import own_thread
from ._capture import Capture
from ._command import Command
from ._tree import ExitStatus, Program, run_program

_LONGEST_TIMEOUT = 365 * 86_400
_CUT = "it is longer than maxOutputLines or maxOutputBytes"
_LINES_QUOTED = 20
_LONGEST_LINE_QUOTED = 500


class NotAllowed(BadInput):
    """The server's settings do not let this command run."""


@attrs.define(kw_only=True)
class ProcessOptions:
    command: list[str | float] = option(
        at_least=1,
        doc="The program, which is looked for on the server's `PATH`, and its arguments. These may "
        "hold placeholders, but message data cannot be the program, or the script of `sh -c`",
    )
    input_mode: Literal["NONE", "ENV", "STDIN"] = option(
        "NONE",
        doc="`STDIN` feeds it the payload. `ENV` sets `YUKTA_PAYLOAD`, and `YUKTA_METADATA_<KEY>` "
        "for each entry. Text goes as it is, and any other value as JSON",
    )
    working_dir: Text | None = option(
        None,
        doc="Where it runs; by default, the server's folder. A relative one starts at the "
        "session's `projectPath`",
    )
    timeout: float | Text = option(
        300,
        above=0,
        at_most=_LONGEST_TIMEOUT,
        doc="Seconds after which it is told to stop. It is killed two seconds later",
    )
    concurrency: int = option(4, above=0, doc="Processes at once; results keep the input's order")
    env: dict[str, Text] = option(factory=dict, doc="More environment variables")
    use_shell: bool = option(
        False,
        doc="Join the elements and run them with `/bin/sh`. One that holds a placeholder stays a "
        "single word; the others are shell text",
    )
    capture_stderr: bool = option(False, doc="Keep `stderr` apart, instead of mixed into `stdout`")
    max_output_lines: int = option(10_000, at_least=0, doc="Lines kept per stream; 0 is no limit")
    max_output_bytes: int = option(
        DEFAULT_MAX_BYTES, at_least=0, doc="Bytes kept per stream; 0 is no limit"
    )
    output_format: Literal["STRUCTURED", "RAW", "JSON", "PASSTHROUGH"] = option(
        "STRUCTURED",
        doc="`JSON` adds `output`, which is `stdout` parsed. `RAW` emits only `stdout`, and "
        "`PASSTHROUGH` the incoming payload",
    )
    failure_mode: FailureMode = option(
        "ERROR",
        doc="`CONTINUE` emits the last attempt's result even after a timeout, an exit code other "
        "than 0, `RAW` output that was cut, or output that is not JSON, which adds `parseError`",
    )
    route_by_exit_code: bool = option(
        False, doc="With `CONTINUE`: emit on the port `success` for 0, and else on `failure`"
    )
    include_output: bool = option(True, doc="Add `stdout` and `stderr` to the result")
    include_input: bool = option(False, doc="Add the incoming payload to the result, as `input`")
    line: Command = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        check_routing("routeByExitCode", self.route_by_exit_code, self.failure_mode)
        for name in self.env:
            if not re.fullmatch(r"[^=\0]+", name):
                raise OptionError(extend_path("env", name), "is not a variable's name")
        if isinstance(self.timeout, Text) and self.timeout.is_constant:
            with checking("timeout"):
                self.timeout = _seconds(self.timeout.source)
        elements = list(map(as_text, self.command))
        self.line = Command(elements, self.use_shell, self.input_mode == "STDIN")

    def idle_timeout(self) -> float:
        seconds = _LONGEST_TIMEOUT if isinstance(self.timeout, Text) else self.timeout
        return seconds + max(seconds / 10, 5)


def _warn_of_braces(options: ProcessOptions, site: Site) -> ProcessOptions:
    for place, element in enumerate(options.command):
        if warning := stray_braces(as_text(element)):
            site.warn(f"command[{place}]: {warning}")
    return options


@processor(
    "PROCESS_EXECUTOR",
    options=ProcessOptions,
    prepare=_warn_of_braces,
    effect="once",
    idle_timeout=ProcessOptions.idle_timeout,
    ports=lambda options: routed_ports(options.route_by_exit_code),
    concurrency=lambda options: options.concurrency,
    target=lambda message, options, context: f"Run {options.line.name}",
    careful=True,
)
async def process_executor(message: Message, options: ProcessOptions, context: Context) -> Output:
    """Runs a program, once the setting `process.allowed-commands` or `process.allow-any` lets it.

    Emits `exitCode`, `success`, `timedOut`, `durationMillis`, `outputTruncated`, `stdout` and
    `stderr`. The metadata gains `exitCode`, which is -1 after a timeout, and `outputTruncated` if
    it was. Output reaches the run's log as it is written. The message fails if it would carry
    output that is not UTF-8, or `RAW` or `JSON` output that was cut.

    The program gets `YUKTA_MESSAGE_ID`, `YUKTA_ATTEMPT`, basics such as `PATH` and `HOME`, and the
    variables that `${env.NAME}` may read, but no others of the server's. Whatever it starts is
    ended with it, and when the run is stopped or the server dies.
    """
    _require_allowed(options.line, context.settings)
    program, timeout = await _program(message, options, context), options.timeout
    seconds = (
        _seconds(timeout.fill_text(message, context)) if isinstance(timeout, Text) else timeout
    )
    stdin = as_text(message.payload).encode() if options.input_mode == "STDIN" else None
    limits = options.max_output_lines, options.max_output_bytes
    stdout, stderr = (Capture(name, *limits, context) for name in ("STDOUT", "STDERR"))
    readers = [stdout.read, stderr.read] if options.capture_stderr else [stdout.read]

    started = trio.current_time()
    status = await run_program(program, stdin, readers, seconds, context)
    milliseconds = math.ceil((trio.current_time() - started) * 1000)

    failure = _failure(status, seconds, stderr.shown or stdout.shown, options)
    if failure is not None and options.failure_mode == "ERROR":
        raise failure
    truncated = stdout.is_truncated or stderr.is_truncated
    result = {
        "exitCode": status.exit_code,
        "success": status.exit_code == 0,
        "timedOut": status.timed_out,
        "durationMillis": milliseconds,
        "outputTruncated": truncated,
    }
    try:
        payload, unusable = _payload(result, stdout, stderr, message, options)
    except UnicodeDecodeError as error:
        raise failure or _unusable(_not_text(error), options) from None
    output = Output(
        payload,
        routed_port(options.route_by_exit_code, status.exit_code == 0),
        {"exitCode": status.exit_code} | ({"outputTruncated": True} if truncated else {}),
    )
    if (failure := failure or unusable) is None:
        return output
    if options.failure_mode == "ERROR":
        raise failure
    raise Fallback(output) from failure


def _require_allowed(command: Command, settings: Settings) -> None:
    listed = settings.process.allowed_commands
    if not listed and not settings.process.allow_any:
        raise NotAllowed(
            f"Programs are off. To run {quoted(command.program)}, list it in the setting "
            "yukta.process.allowed-commands, or set yukta.process.allow-any=true"
        )
    if listed and command.uses_shell:
        raise NotAllowed("useShell is ruled out by the setting yukta.process.allowed-commands")
    if listed and command.program not in listed:
        raise NotAllowed(f"{quoted(command.program)} is not in yukta.process.allowed-commands")


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(text)) <= _LONGEST_TIMEOUT:
            return seconds
    raise BadInput(f"A timeout of {quoted(text)} is not seconds, above 0 and within a year")


async def _program(message: Message, options: ProcessOptions, context: Context) -> Program:
    arguments = options.line.fill(message, context)
    variables = _variables(message, options, context)
    folder = Path()
    if options.working_dir is not None:
        folder = Path(context.project_path or "", options.working_dir.fill_text(message, context))
    if any("\0" in text for text in (*arguments, *variables.values(), str(folder))):
        raise BadInput("An argument, variable or folder of a process cannot hold a NUL character")
    # On the server's PATH, or `env` could make an allowed name stand for any program.
    name = arguments[0]
    executable = name if "/" in name else await in_thread(partial(shutil.which, name), own_thread())
    if executable is None:
        raise CallFailed(f"Cannot run {name}: it is not on the server's PATH", retryable=False)
    return Program(args=arguments, executable=executable, cwd=str(folder.absolute()), env=variables)


def _variables(message: Message, options: ProcessOptions, context: Context) -> dict[str, str]:
    variables = inherited_environment(context)
    variables |= {"YUKTA_MESSAGE_ID": message.id, "YUKTA_ATTEMPT": str(context.attempt)}
    if options.input_mode == "ENV":
        variables["YUKTA_PAYLOAD"] = as_text(message.payload)
        for key, value in message.metadata.items():
            variables["YUKTA_METADATA_" + re.sub(r"[^A-Z0-9]", "_", key.upper())] = as_text(value)
    return variables | {
        name: text.fill_text(message, context) for name, text in options.env.items()
    }


def _failure(
    status: ExitStatus, seconds: float, output: str, options: ProcessOptions
) -> Exception | None:
    name = options.line.program
    if status.timed_out:
        timeout = TimeoutError(f"{name} timed out after {seconds:g} s, perhaps half done")
        doubt = InDoubt(f"{timeout}{_output_tail(output)}")
        doubt.__cause__ = timeout
        return doubt
    if status.exit_code:
        return CallFailed(f"{name} ended with exit code {status.exit_code}{_output_tail(output)}")
    return None


def _output_tail(output: str) -> str:
    # Lines are left out whole, since a secret that is cut in two can no longer be masked.
    lines = output.rstrip().rsplit("\n", _LINES_QUOTED)[-_LINES_QUOTED:]
    text = "\n".join(line if len(line) <= _LONGEST_LINE_QUOTED else "[...]" for line in lines)
    return f": {text}" if text else ""


def _payload(
    result: JsonObject, stdout: Capture, stderr: Capture, message: Message, options: ProcessOptions
) -> tuple[Json, CallFailed | None]:
    """What to emit, and what is wrong with the output in it. Raises `UnicodeDecodeError`."""
    was_stopped = result["timedOut"]
    if options.output_format == "PASSTHROUGH":
        return KEEP, None
    if options.output_format == "RAW":
        return stdout.text(was_stopped), _unusable(_CUT, options) if stdout.is_truncated else None
    if options.include_output:
        result |= {"stdout": stdout.text(was_stopped), "stderr": stderr.text(was_stopped)}
    if options.include_input:
        result["input"] = message.payload
    if options.output_format == "JSON":
        result |= _parsed(stdout) if result["success"] else {"output": None}
    if "parseError" in result:
        return result, _unusable(result["parseError"], options)
    return result, None


def _parsed(stdout: Capture) -> JsonObject:
    if stdout.is_truncated:
        return {"output": None, "parseError": _CUT}
    try:
        return {"output": read_json(stdout.text(was_stopped=False).removeprefix("\ufeff"))}
    except ValueError as error:
        return {"output": None, "parseError": str(error)}


def _not_text(error: UnicodeDecodeError) -> str:
    return (
        f"it is not UTF-8 at byte {error.start}. Pipe it through iconv or base64, "
        "or leave it out with includeOutput false"
    )


def _unusable(problem: str, options: ProcessOptions) -> CallFailed:
    """The program itself has succeeded, so no policy may run it again."""
    verb = "parse" if options.output_format == "JSON" else "use"
    text = f"Cannot {verb} the output of {options.line.program}: {problem}"
    return CallFailed(text, retryable=False)
