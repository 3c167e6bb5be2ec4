"""Running a program so that nothing of it outlives the call. `_reaper.py` is the other end."""

import array
import errno
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import trio
from msgspec import Struct
from trio.lowlevel import FdStream

from yukta.model import BadInput, CallFailed, InDoubt, decode_json, encode_json
from yukta.plugin import Context
from yukta.settings import Settings

from .._environment import basic_environment

_REAPER = Path(__file__).with_name("_reaper.py")
_STOP = b"."
_SECONDS_TO_DIE = 5.0  # A process of another user, or one stuck in the kernel, may never.

Reader: TypeAlias = Callable[[trio.abc.ReceiveStream], Awaitable[None]]


class Program(Struct, frozen=True, kw_only=True):
    """The arguments of `subprocess.Popen`."""

    args: list[str]
    executable: str
    cwd: str
    env: dict[str, str]


class ExitStatus(NamedTuple):
    """As in a shell, death by a signal is 128 plus its number. A timeout is -1."""

    exit_code: int
    timed_out: bool


async def run_program(
    program: Program,
    stdin: bytes | None,
    readers: Sequence[Reader],
    timeout: float,
    context: Context,
) -> ExitStatus:
    """`readers` take stdout and stderr. With only one, it takes both."""
    launcher = await context.shared(_open_launcher)
    with ExitStack() as ours:
        with ExitStack() as theirs:
            arguments, arguments_end = _pipe(ours, theirs, outward=True)
            control, control_end = _socket_pair(ours, theirs)
            if stdin is None:
                input_pipe, input_end = None, _closing(theirs, os.open(os.devnull, os.O_RDONLY))
            else:
                input_pipe, input_end = _pipe(ours, theirs, outward=True)
            outputs, ends = zip(*[_pipe(ours, theirs, outward=False) for _ in readers], strict=True)
            await launcher.send([arguments_end, control_end, input_end, ends[0], ends[-1]])
        async with trio.open_nursery() as pumps:
            pumps.start_soon(_write_and_close, encode_json(program), arguments)
            if input_pipe is not None:
                pumps.start_soon(_write_and_close, stdin or b"", input_pipe)
            for reader, output in zip(readers, outputs, strict=True):
                pumps.start_soon(reader, output)
            answer, timed_out = await _wait_for_exit(control, timeout, context)
            # Something outside the tree, such as a shared ssh connection, may hold a pipe open.
            pumps.cancel_scope.relative_deadline = _SECONDS_TO_DIE
    return ExitStatus(-1, True) if timed_out else ExitStatus(_exit_code(answer, program), False)


async def _wait_for_exit(
    control: trio.SocketStream, timeout: float, context: Context
) -> tuple[bytes, bool]:
    """The reaper's answer, and whether the time ran out. No process outlives this call."""
    answer, is_over = bytearray(), False

    async def listen() -> None:
        nonlocal is_over
        with suppress(trio.BrokenResourceError):
            async for chunk in control:
                answer.extend(chunk)
        is_over = True

    async def stop() -> None:
        with suppress(trio.BrokenResourceError):
            await control.send_all(_STOP)
        await listen()

    try:
        with trio.move_on_after(timeout) as limit:
            await listen()
    finally:
        if not is_over:
            with context.cleanup():
                await stop()
        if not is_over:
            with trio.move_on_after(_SECONDS_TO_DIE, shield=True):
                with suppress(trio.BrokenResourceError):
                    await control.send_eof()
                await listen()
    return bytes(answer), limit.cancelled_caught


def _exit_code(answer: bytes, program: Program) -> int:
    if not answer:
        raise InDoubt(f"Lost track of {program.args[0]}: the process that watched it has ended")
    report = decode_json(answer)
    if report.get("errno") == errno.E2BIG:
        raise BadInput("The arguments or variables are too long for a process; use inputMode STDIN")
    if "error" in report:
        raise CallFailed(f"Cannot run {program.args[0]}: {report['error']}")
    code: int = report["exitCode"]
    return code if code >= 0 else 128 - code


async def _write_and_close(data: bytes, pipe: FdStream) -> None:
    async with pipe:
        with suppress(trio.BrokenResourceError):  # A program need not read its input.
            await pipe.send_all(data)


def _pipe(ours: ExitStack, theirs: ExitStack, outward: bool) -> tuple[FdStream, int]:
    reading, writing = os.pipe()
    near, far = (writing, reading) if outward else (reading, writing)
    stream = FdStream(near)
    ours.callback(stream.close)
    return stream, _closing(theirs, far)


def _socket_pair(ours: ExitStack, theirs: ExitStack) -> tuple[trio.SocketStream, int]:
    near, far = socket.socketpair()
    control = trio.SocketStream(ours.enter_context(trio.socket.from_stdlib_socket(near)))
    return control, theirs.enter_context(far).fileno()


def _closing(stack: ExitStack, descriptor: int) -> int:
    stack.callback(os.close, descriptor)
    return descriptor


class _Launcher:
    """The process from which reapers are forked. It is started again if it has been killed."""

    def __init__(self) -> None:
        self._lock = trio.StrictFIFOLock()
        self._running: tuple[trio.Process, trio.socket.SocketType] | None = None

    async def send(self, descriptors: list[int]) -> None:
        async with self._lock:
            if self._running is None or self._running[0].poll() is not None:
                await self.close()
                self._running = await self._start()
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors).tobytes())
            await self._running[1].sendmsg([b"."], [rights])

    async def close(self) -> None:
        if self._running is not None:
            (process, channel), self._running = self._running, None
            channel.close()
            with trio.move_on_after(_SECONDS_TO_DIE, shield=True):
                await process.wait()

    async def _start(self) -> tuple[trio.Process, trio.socket.SocketType]:
        near, far = socket.socketpair()
        with far, trio.CancelScope(shield=True):
            process = await trio.lowlevel.open_process(
                [sys.executable, "-P", "-S", _REAPER],
                stdin=far,
                stdout=subprocess.DEVNULL,
                env=basic_environment() | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # A signal to the server's group must leave the reapers.
            )
        return process, trio.socket.from_stdlib_socket(near)


@asynccontextmanager
async def _open_launcher(settings: Settings) -> AsyncIterator[_Launcher]:
    launcher = _Launcher()
    try:
        yield launcher
    finally:
        await launcher.close()
