"""LOOP_PREDICATE and LOOP_STREAM.

After a crash a loop starts over, and is handed the record of each round that had finished. It must
then decide as it did before, so its time and the verdicts of its condition are recorded too.
"""

from collections.abc import AsyncIterator
from datetime import timedelta
from functools import partial
from typing import Literal

import attrs
from msgspec import structs

from yukta.expressions import Expression
from yukta.model import BadInput, Fatal, InDoubt, Invalid, Json, JsonObject, Message, quoted
from yukta.plugin import (
    DROP,
    Configured,
    Context,
    Marker,
    OptionError,
    Output,
    Site,
    option,
    problems_in,
    processor,
)


class LimitReached(BadInput):
    """A loop gave up. No policy retries that, since the loop has a policy of its own."""


@attrs.define(kw_only=True)
class LoopOptions:
    target_plugin_id: str = option(doc="The type of processor that each round runs")
    target_config: JsonObject = option(factory=dict, doc="That processor's options")
    exit_condition: Expression | None = option(
        None,
        doc="Ends the loop once it is `true` of a round's result. It can use `#iterationCount` and "
        "`#elapsedTimeMs`. Without it, the first round that succeeds is the last",
    )
    max_iterations: int = option(10, above=0, doc="Most rounds, counting those that fail")
    max_duration: timedelta = option(
        timedelta(minutes=1),
        above=0,
        doc="No round begins after this long. Time for which the run is paused, or the server is "
        "down, does not count",
    )
    delay_interval: timedelta = option(timedelta(), doc="The wait between two rounds")
    failure_strategy: Literal["ABORT", "RETRY", "SKIP", "ESCALATE"] = option(
        "ABORT",
        doc="When a round fails, `ABORT` fails the message, `RETRY` and `SKIP` give the next round "
        "the same input, and `ESCALATE` ends the run whatever the node's `engine` block says. No "
        "round follows one that is in doubt",
    )
    on_limit: Literal["FAIL", "CONTINUE"] = option(
        "FAIL", doc="`CONTINUE` ends a loop that has reached a limit as if its condition were true"
    )
    target: Configured = attrs.field(init=False, repr=False)


def _prepare(options: LoopOptions, site: Site) -> LoopOptions:
    try:
        options.target = site.configure(options.target_plugin_id, options.target_config)
    except Invalid as error:
        if not error.problems:
            raise OptionError("targetPluginId", error.summary) from error
        raise Invalid(error.summary, problems_in(error, "targetConfig")) from error
    return options


class _Loop:
    """One message's rounds. Iterating gives the outputs of each that succeeds."""

    def __init__(self, message: Message, options: LoopOptions, context: Context) -> None:
        self.latest = Output(message.payload)  # All that the rounds have done to the message.
        self._first, self._options, self._context = message, options, context
        self._rounds = 0
        self._last_round, self._ends_at = (
            options.max_iterations,
            options.max_duration.total_seconds(),
        )
        self._has_failed = False  # Whether any round has, since the limits were set.
        self._is_done = False
        self._failure: Exception | None = None
        self._elapsed, self._mark = 0.0, 0.0

    def __aiter__(self) -> AsyncIterator[list[Output]]:
        return self

    async def __anext__(self) -> list[Output]:
        if not self._rounds:
            self._count_from(await self._context.step("begin", self._new_mark, effect="none"))
        while not self._is_done and await self._may_begin():
            self._rounds += 1
            outputs = await self._run_round()
            if outputs is None:
                await self._note_progress(None)
                continue
            if outputs:
                self.latest = outputs[-1]
            condition = self._options.exit_condition
            self._is_done = not outputs or condition is None or await self._note_progress(condition)
            return outputs
        raise StopAsyncIteration

    async def _may_begin(self) -> bool:
        options = self._options
        if self._rounds == self._last_round:
            return await self._at_limit(f"maxIterations ({options.max_iterations})")
        if self._rounds and options.delay_interval:
            await self._context.sleep(options.delay_interval.total_seconds())
            await self._note_progress(None)
        if self._elapsed >= self._ends_at:
            return await self._at_limit(f"maxDuration ({options.max_duration.total_seconds():g} s)")
        return True

    async def _at_limit(self, limit: str) -> bool:
        """Say whether to go on. If rounds failed, a retry by command brings the limits anew."""
        options, context = self._options, self._context
        if options.on_limit == "CONTINUE":
            return False
        if self._has_failed and await context.step("limit", _attempt_of, "none") != context.attempt:
            self._has_failed = False
            self._last_round = self._rounds + options.max_iterations
            self._ends_at = self._elapsed + options.max_duration.total_seconds()
            return True
        why = f"failed: {self._failure}" if self._failure else "did not meet exitCondition"
        raise LimitReached(f"The loop reached {limit}, and round {self._rounds} {why}")

    async def _run_round(self) -> list[Output] | None:
        """The outputs of one round, or `None` if it failed and the loop is to go on."""
        strategy, self._failure = self._options.failure_strategy, None
        try:
            outputs = await self._context.run_processor(
                "round", self._options.target, self._message()
            )
        except Exception as error:
            if strategy == "ABORT" or isinstance(error, Fatal):
                raise
            report = f"Round {self._rounds} failed: {error}"
            if strategy == "ESCALATE":
                raise Fatal(report) from error
            if isinstance(error, InDoubt):  # The next round would repeat it under another key.
                raise
            self._context.log(report, "WARN")
            self._failure, self._has_failed = error, True
            return None
        return [_compose(self.latest, output) for output in outputs]

    async def _note_progress(self, condition: Expression | None) -> bool:
        """Record the time spent, and whether `condition` holds."""
        elapsed = self._elapsed + self._context.running_time() - self._mark

        async def progress(context: Context) -> list[Json]:
            holds = condition is not None and self._holds(condition, elapsed)
            return [elapsed, holds, *self._new_mark(context)]

        self._elapsed, holds, *mark = await self._context.step("progress", progress, effect="none")
        self._count_from(mark)
        return bool(holds)

    def _new_mark(self, context: Context) -> list[Json]:
        return [context.execution_id, context.attempt, self._context.running_time()]

    def _count_from(self, recorded: list[Json]) -> None:
        """The time since that mark counts, unless it was spent waiting for a retry."""
        fresh = self._new_mark(self._context)
        self._mark = min(recorded[2], fresh[2]) if recorded[:2] == fresh[:2] else fresh[2]

    def _holds(self, condition: Expression, elapsed: float) -> bool:
        variables = {"iterationCount": self._rounds, "elapsedTimeMs": round(elapsed * 1000)}
        verdict = condition.evaluate(self._message(), self._context, variables)
        if not isinstance(verdict, bool | None):
            raise BadInput(f"exitCondition gave {quoted(verdict)}, which is not true or false")
        return verdict is True

    def _message(self) -> Message:
        first, latest = self._first, self.latest
        whole = _compose(Output(metadata=first.metadata, failure=first.failure), latest)
        envelope = structs.replace(first.envelope, metadata=whole.metadata, failure=whole.failure)
        return Message(latest.payload, envelope, first.index)


def _attempt_of(context: Context) -> int:
    return context.attempt


def _compose(earlier: Output, later: Output) -> Output:
    """One output that does to a message what these two do in turn, whatever their ports."""
    kept = None if later.replace_metadata else earlier.metadata
    return Output(
        later.payload,
        metadata={**(kept or {}), **(later.metadata or {})},
        replace_metadata=earlier.replace_metadata or later.replace_metadata,
        failure=later.failure,
    )


_loop = partial(
    processor,
    options=LoopOptions,
    prepare=_prepare,
    question=lambda options: options.target.question,
    effect="none",  # Each round is a step, with the effect of the target.
    careful=True,
)


@_loop("LOOP_PREDICATE")
async def loop_predicate(
    message: Message, options: LoopOptions, context: Context
) -> Output | Marker:
    """Runs a processor again and again on its own result, and emits only the last.

    A round that emits several messages hands on the last of them, and one that emits none drops
    the message. Rounds that had finished before a crash are not run again.
    """
    loop = _Loop(message, options, context)
    async for outputs in loop:
        if not outputs:
            return DROP
    return loop.latest


@_loop("LOOP_STREAM")
async def loop_stream(
    message: Message, options: LoopOptions, context: Context
) -> AsyncIterator[Output]:
    """Runs a processor again and again on its own result, and emits all that each round does.

    A round that emits several messages hands on the last of them, and one that emits none ends
    the loop. Rounds that had finished before a crash are not run again.
    """
    async for outputs in _Loop(message, options, context):
        for output in outputs:
            yield output
