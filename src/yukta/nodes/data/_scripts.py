"""JavaScript, run in a few worker processes.

A script that loops, fills its memory or crashes its engine then harms only its own worker, and the
CPU time that it is charged is its own. Workers are spoken to from threads, for which a virtual
clock holds still.
"""

import re
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import trio

from yukta.expressions import EvaluationError, ParseError
from yukta.model import CallFailed, Json, JsonObject, encode_json, read_json
from yukta.plugin import Context, in_thread
from yukta.settings import ScriptSettings, Settings

from .._environment import basic_environment

_WORKER = Path(__file__).with_name("_script_worker.py")


class Script:
    """Making one compiles it, without running it, and raises `ParseError`."""

    def __init__(self, source: str, limits: ScriptSettings) -> None:
        import quickjs

        engine = quickjs.Context()
        engine.set_memory_limit(limits.max_memory)
        try:
            engine.compile(source)
        except (quickjs.JSException, ValueError) as error:
            problem = re.sub(r"\s+at <input>:(\d+):(\d+)\s*", r" (line \1, column \2)", str(error))
            raise ParseError(problem) from error
        self._line = encode_json(source) + b"\n"

    async def run(self, names: JsonObject, context: Context) -> Json:
        """The value of the last expression. Raises `EvaluationError` if the script is at fault."""
        with context.waiting():  # It has a limit of its own, and the queue is not its doing.
            pool = await context.shared(_open_pool)
            answer = await pool.ask(self._line + encode_json(names) + b"\n")
        try:
            value = read_json(answer[1:])
        except ValueError as error:
            raise EvaluationError(f"The script's result is not JSON: {error}") from error
        if answer.startswith(b"!"):
            raise EvaluationError(f"The script failed: {value}")
        return value


class _Worker:
    """One process. Starting, asking and closing it all block."""

    def __init__(self, limits: ScriptSettings) -> None:
        self._limits = limits
        arguments = [str(limits.timeout_ms / 1000), str(limits.max_memory), *sys.path]
        self._process = process = subprocess.Popen(
            [sys.executable, "-I", "-S", _WORKER, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=basic_environment(),
            start_new_session=True,  # Ctrl-C is for the server, which lets a script finish.
        )
        assert process.stdin is not None
        assert process.stdout is not None
        self._requests, self._answers = process.stdin, process.stdout

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: bytes) -> bytes:
        with suppress(BrokenPipeError):
            self._requests.write(request)
            self._requests.flush()
        answer = self._answers.readline()
        if answer.endswith(b"\n"):
            return answer
        if self._process.wait() == -signal.SIGPROF:
            limit = f"yukta.script.timeout-ms ({self._limits.timeout_ms})"
            raise EvaluationError(f"The script ran for longer than {limit}")
        raise CallFailed(f"The script's worker ended with status {self._process.returncode}")

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process:
            pass


class _Pool:
    """Workers start when they are first needed. One that fails or is interrupted is replaced."""

    def __init__(self, limits: ScriptSettings) -> None:
        self._limits = limits
        self._slots = trio.CapacityLimiter(limits.workers)
        self._threads = trio.CapacityLimiter(2 * limits.workers)  # One to ask, one to interrupt.
        self.idle: list[_Worker] = []

    async def ask(self, request: bytes) -> bytes:
        async with self._slots:
            worker = await self._take()
            try:
                answer = await in_thread(partial(worker.ask, request), self._threads, abandon=True)
            except BaseException:
                await self.discard(worker)
                raise
            self.idle.append(worker)
            return answer

    async def discard(self, worker: _Worker) -> None:
        with trio.CancelScope(shield=True):
            await in_thread(worker.close, self._threads)

    async def _take(self) -> _Worker:
        while self.idle:
            if (worker := self.idle.pop()).is_alive:
                return worker
            await self.discard(worker)
        return await in_thread(partial(_Worker, self._limits), self._threads)


@asynccontextmanager
async def _open_pool(settings: Settings) -> AsyncIterator[_Pool]:
    pool = _Pool(settings.script)
    try:
        yield pool
    finally:
        for worker in pool.idle:
            await pool.discard(worker)
