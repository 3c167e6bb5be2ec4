import pytest
import trio

import yukta
from tests.engine.rig import (
    HOUR,
    approval,
    branching,
    over_items,
    rigged,
    running,
    sink,
    taking,
    work,
)
from tests.support.workflows import chain, node
from yukta import StopMode, commands

EVERY_COMMAND = [
    commands.PauseWorkflow(),
    commands.ResumeWorkflow(),
    commands.StopWorkflow(StopMode.KILL),
    commands.SetPriority(1),
    commands.Restart(),
    commands.Recover(),
    commands.PauseNode("a"),
    commands.ResumeNode("a"),
    commands.StopNode("a"),
    commands.SkipNode("a"),
    commands.EnableStepMode("a"),
    commands.DisableStepMode("a"),
    commands.StepNode("a"),
    commands.SetBreakpoint("a", "payload", "1"),
    commands.ClearBreakpoint("a"),
    commands.SignalNode("a", "go", "approve"),
    commands.RestartFromNode("a"),
    commands.RetryNode("a"),
    commands.TellNode("a", {"say": "hello"}),
]
WAITING = chain(approval())


async def audit(engine):
    entries = await engine.store.audit.newest(100)
    return [(entry.command, entry.actor, entry.applied, entry.reason) for entry in entries[::-1]]


@pytest.mark.parametrize("command", EVERY_COMMAND, ids=lambda command: command.audit_name)
async def test_a_reviewer_can_refuse_any_command_and_nothing_changes(virtual_clock, command):
    async with running(WAITING) as run:
        before = (await run.look()).snapshot
        run.engine.control.reviewers.append(lambda review: f"not you, {review.actor}")
        with pytest.raises(yukta.Forbidden, match="not you, key:ops"):
            await run.send(command, "key:ops")
        assert (await run.look()).snapshot == before
        assert await audit(run.engine) == [
            (command.audit_name, "key:ops", False, "not you, key:ops")
        ]


async def test_limits_pass_the_reviewers_and_the_audit_too(virtual_clock):
    async with rigged() as (engine, _):
        engine.control.reviewers.append(lambda review: None if review.actor == "root" else "no")
        await engine.set_limits(commands.SetLimits(4, 1), "root")
        with pytest.raises(yukta.Forbidden):
            await engine.set_limits(commands.SetLimits(9), "guest")
        assert engine.limits.max_concurrent == 4
        assert await audit(engine) == [
            ("SetLimits(4, 1)", "root", True, None),
            ("SetLimits(9, 1)", "guest", False, "no"),
        ]


async def test_a_limit_that_is_refused_as_invalid_is_audited(virtual_clock):
    async with rigged() as (engine, _):
        with pytest.raises(yukta.Invalid):
            await engine.set_limits(commands.SetLimits(-1))
        assert [applied for _, _, applied, _ in await audit(engine)] == [False]


async def test_the_first_reviewer_to_refuse_is_the_last_asked(virtual_clock):
    asked = []

    def reviewer(name, verdict):
        return lambda review: asked.append(name) or verdict

    async with running(WAITING) as run:
        run.engine.control.reviewers += [reviewer(1, None), reviewer(2, "two"), reviewer(3, "x")]
        with pytest.raises(yukta.Forbidden, match="two"):
            await run.send(commands.PauseWorkflow())
    assert asked == [1, 2]


@pytest.mark.parametrize("reviewer", [lambda _: 1 / 0, taking(HOUR)], ids=["raises", "hangs"])
async def test_a_broken_reviewer_refuses(virtual_clock, reviewer):
    async with running(WAITING) as run:
        run.engine.control.reviewers.append(reviewer)
        with pytest.raises(yukta.Forbidden, match="reviewer failed"):
            await run.send(commands.PauseWorkflow())


async def test_commands_for_one_run_apply_in_order_and_hold_up_no_other_run(virtual_clock):
    async def slow_on_pauses(review):
        await trio.sleep(5 * isinstance(review.command, commands.PauseWorkflow))

    async with running(WAITING) as run, trio.open_nursery() as nursery:
        other = await run.rig.start()
        run.engine.control.reviewers.append(slow_on_pauses)
        for target, command, actor in [
            (run, commands.PauseWorkflow(), "first"),
            (run, commands.ResumeWorkflow(), "second"),
            (other, commands.PauseNode("a"), "elsewhere"),
        ]:
            nursery.start_soon(target.send, command, actor)
            await trio.sleep(1)
        assert (await run.look(after=10)).snapshot.control_state == "RESUMED"
        assert [entry[1] for entry in await audit(run.engine)] == ["elsewhere", "first", "second"]


async def test_a_command_whose_sender_gives_up_is_applied_whole_and_audited(virtual_clock):
    async with running(WAITING) as run:
        run.engine.control.reviewers.append(taking(5))
        with trio.move_on_after(1):
            await run.send(commands.Restart())
        await trio.sleep(10)
        assert [row.status for row in await run.rig.history()] == ["STOPPED", "RUNNING"]
        assert await audit(run.engine) == [("RestartCommand", None, True, None)]


@pytest.mark.parametrize(
    ("command", "refusal"),
    [
        (commands.PauseNode("nobody"), yukta.NotFound),
        (commands.PauseNode("in"), yukta.NotFound),
        (commands.StopNode("in"), yukta.NotFound),
        (commands.SkipNode("out"), yukta.Invalid),
        (commands.StepNode("a", 0), yukta.Invalid),
        (commands.SetBreakpoint("a", "env.HOME", "x"), yukta.Invalid),
        (commands.SetPriority(1), yukta.Invalid),
        (commands.RestartFromNode("nobody"), yukta.Invalid),
        (commands.RestartFromNode("out"), yukta.Invalid),
        (commands.RetryNode("a"), yukta.Invalid),
        (commands.RetryNode("nobody"), yukta.NotFound),
        (commands.Recover(), yukta.Conflict),
        (commands.SignalNode("out", "go", "approve"), yukta.Conflict),
        (commands.SignalNode("a", "go", "approve", {1, 2, object}), yukta.Invalid),
        (commands.StopWorkflow("GENTLY"), yukta.Invalid),
        (commands.StepNode("a", 1.5), yukta.Invalid),
        (commands.SetBreakpoint("a", "payload", 3), yukta.Invalid),
        (commands.SignalNode("a", "go", True), yukta.Invalid),
    ],
    ids=lambda value: getattr(value, "audit_name", ""),
)
async def test_a_command_that_does_not_fit_is_refused_and_audited(virtual_clock, command, refusal):
    async with running(WAITING) as run:
        before = (await run.look()).snapshot
        with pytest.raises(refusal) as caught:
            await run.send(command)
        assert (await run.look()).snapshot == before
        assert await audit(run.engine) == [(command.audit_name, None, False, str(caught.value))]


async def test_a_stop_mode_may_be_given_as_its_name(virtual_clock):
    async with running(over_items(work(seconds=1))) as run:
        await run.send(commands.StopWorkflow("DRAIN"))
        assert (await run.end()).results == [1, 2, 3]


async def test_a_skip_that_would_lose_messages_is_refused(virtual_clock):
    @yukta.processor("SORT", ports=("left",))
    async def sort(message, options, context):
        await trio.sleep(10)

    workflow = branching([node("a", sort), sink()], "each a", "a out left")
    async with running(workflow, plugins=[sort]) as run:
        with pytest.raises(yukta.Invalid, match="lose messages"):
            await run.send(commands.SkipNode("a"))


async def test_an_ended_run_cannot_be_steered_and_an_unknown_one_is_not_found(virtual_clock):
    async with running(chain()) as run:
        with pytest.raises(yukta.Conflict, match="SUCCESS"):
            await run.send(commands.PauseWorkflow())
        with pytest.raises(yukta.NotFound):
            await run.engine.command("nothing", commands.PauseWorkflow())


async def test_the_control_state_is_that_of_the_last_command(virtual_clock):
    story = [
        (commands.PauseWorkflow(), "PAUSED"),
        (commands.ResumeWorkflow(), "RESUMED"),
        (commands.PauseNode("a"), "NODE_PAUSED"),
        (commands.StepNode("a"), "NODE_STEPPED"),
        (commands.ResumeNode("a"), "NODE_RESUMED"),
        (commands.SkipNode("a"), "NODE_SKIPPED"),
        (commands.SkipNode("a", False), "NODE_UNSKIPPED"),
        (commands.EnableStepMode("a"), "STEP_MODE_ENABLED"),
        (commands.DisableStepMode("a"), "STEP_MODE_DISABLED"),
        (commands.StopNode("a"), "NODE_STOPPED"),
        (commands.StopWorkflow(), "STOPPING"),
    ]
    async with running(over_items(work(seconds=9))) as run:
        for command, state in story:
            snapshot = (await (await run.send(command)).look()).snapshot
            assert (snapshot.status, snapshot.control_state) == ("RUNNING", state)


async def test_an_answered_command_is_stored_even_if_the_engine_is_cut_off(virtual_clock, tmp_path):
    with trio.CancelScope() as power:
        async with running(WAITING, data_dir=tmp_path) as run:
            await run.engine.command(run.id, commands.PauseWorkflow(), "key:ops")
            power.cancel()
    async with rigged(data_dir=tmp_path) as rig:
        assert (await rig.adopt(run).look(after=2 * HOUR)).snapshot.control_state == "PAUSED"
        assert await audit(rig.engine) == [("PauseWorkflowCommand", "key:ops", True, None)]
