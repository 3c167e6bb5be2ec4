"""The context's recorded methods. Each gives what its note says, or else acts and writes one."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext

import trio
from msgspec import structs

from yukta.engine.journal import (
    AttemptFailed,
    AttemptPending,
    DoubtSettled,
    Intent,
    StepDone,
    WaitClosed,
    WaitOpened,
    error_of,
    result_of,
)
from yukta.engine.node import (
    Abandoned,
    Clock,
    CutOffEarlier,
    DidNotHappen,
    checking_result,
    contains,
    expire_wait,
    is_interruption,
    may_retry,
    open_wait,
    take_early_signal,
    unwrap_group,
)
from yukta.model import BadInput, InDoubt, Json, copy_json, encode_json, now
from yukta.plugin import KEEP, Effect, Entry, Question, Signal

from ._step import Step


async def run_step(
    step: Step,
    work: Callable[[], Awaitable[Json]],
    effect: Effect,
    room: Callable[[], AbstractAsyncContextManager[object]] = nullcontext,
    if_settled: Callable[[Json], Json] = lambda result: None if result is KEEP else result,
) -> Json:
    """`if_settled` turns the result that a person gave for a call in doubt into its value."""
    call, policy = step.call, step.call.node.vertex.policy
    effect = policy.effect_of(effect)
    match step.note:
        case StepDone(value):
            return copy_json(value)
        case AttemptFailed() as note:
            error = error_of(note).error()
            is_doubt = effect == "once" and isinstance(error, InDoubt)
            may_repeat = not is_doubt or (note.attempt and may_retry(policy, error))
            if note.is_handled or note.attempt == call.attempt or not may_repeat:
                raise error
        case Intent():
            step.list_in_doubt()
            raise step.write_failure(CutOffEarlier())
        case DoubtSettled(_, settlement) if settlement.outcome == "fail":
            raise step.write_failure(DidNotHappen())
        case DoubtSettled(_, settlement):
            value = copy_json(if_settled(result_of(settlement)))
            call.calls_made += 1
            step.write_value(StepDone(value, calls=1))
            return value

    async with AsyncExitStack() as held:
        with step.activity.waiting():
            await call.steps.begin(step.name, acts=effect == "once")
            await call.wait_while_paused()
            await held.enter_async_context(room())
            if effect != "none":
                await step.prepare_when_allowed(effect)
        return await _perform_and_note(step, work, effect)


async def _perform_and_note(
    step: Step, work: Callable[[], Awaitable[Json]], effect: Effect
) -> Json:
    node = step.call.node

    async def work_and_check(_: None) -> Json:
        value = await work()
        with checking_result(effect):
            return node.factory.clean(value)

    try:
        value = await step.perform(effect, work_and_check, None)
    except BaseException as error:
        if is_interruption(error):
            if effect == "once" and not node.run.is_suspending:
                step.write_failure(InDoubt("The call was cut off"))
            raise
        if contains(error, Abandoned):
            if effect == "once":
                step.write(AttemptPending(step.call.attempt))
            raise
        failure = step.write_failure(unwrap_group(error))
    else:
        step.write_value(StepDone(value, calls=int(effect == "once")))
        return value
    raise failure  # Out of any group, as a replay will raise it.


async def sleep(step: Step, seconds: float) -> None:
    note = step.note
    until = note.value if isinstance(note, StepDone) else now() + seconds
    if note is None:
        await step.call.steps.begin(step.name, acts=False)
        step.write_value(StepDone(until))
    if until > now():
        with step.activity.waiting(), step.call.node.abandonable():
            await step.call.node.sleep_until(until)


async def update(step: Step, entry: Entry, change: Callable[[Json], Json]) -> Json:
    if isinstance(note := step.note, StepDone):
        return copy_json(note.value)
    node = step.call.node
    store, locks = node.services.store, node.services.store.locks
    owner = None if entry.shared else node.run.record.row.session_id
    entries = store.entries if owner is None else store.entries.of(owner)
    space, key = ("space", owner, entry.space), ("entry", owner, entry.space, entry.key)
    # Counting a space's keys is only sound while nothing else that counts adds one.
    counting = nullcontext() if entry.most is None else locks.local.take(space)
    names = (key,) if entry.most is None else (space, key)
    with step.activity.waiting():
        await step.call.steps.begin(step.name, acts=True)
        async with counting, locks.local.take(key), locks.across_servers(*names):
            await trio.lowlevel.checkpoint()
            await store.wait_for_capacity()
            old = await entries.get(entry.space, entry.key)
            new = node.factory.clean(change(copy_json(old)))
            most = entry.most if old is None and new is not None else None
            if most is not None and not await entries.has_room(entry.space, most):
                raise BadInput(
                    f"There is no room for the key {entry.key!r}: {entry.most} are kept already"
                )
            if encode_json(new) != encode_json(old):
                entries.put(entry.space, entry.key, new, ttl=entry.ttl)
            step.write_value(StepDone(old, is_update=True))
    return old


async def wait_for_signal(
    step: Step, question: Question, timeout: float, subject: Json
) -> Signal | None:
    node, note = step.call.node, step.note
    if isinstance(note, WaitClosed):
        return note.signal
    if not isinstance(note, WaitOpened):
        await step.call.steps.begin(step.name, acts=False)
        if early := take_early_signal(node, question):
            step.write(WaitClosed(early))
            return early
        note = WaitOpened(step.key, question, node.factory.clean(subject), now(), now() + timeout)
        node.log("INFO", f"Waiting for the signal {question.name!r} (wait {note.wait_id})")
    if (wait := node.waits.get(note.wait_id)) is None:
        step.write(note := structs.replace(note, is_given_up=False))
        node.run.record.list_wait(node.id, step.call.input_id, note)
        wait = open_wait(node, step.call.input_id, step.name, note)
    wait.follow_pause(node.clocks.frozen)
    node.run.may_be_idle()
    try:
        with (
            step.activity.waiting(),
            node.abandonable(),
            Clock(wait.note.expiry - now(), node.clocks),
        ):
            await wait.closed.wait()
    except BaseException:
        if not (wait.closed.is_set() or node.run.is_suspending):
            wait.give_up()
        raise
    if not wait.closed.is_set():
        expire_wait(node, wait)
    return wait.answer
