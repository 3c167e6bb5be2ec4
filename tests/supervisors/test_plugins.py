import pytest
import trio

import yukta
from tests.supervisors.support import audit, say, supervised
from tests.support.workflows import SESSION, chain, node, run, start
from yukta import commands
from yukta.supervisors import LogLine, NodeStatusChanged, WorkflowStatusChanged

SLOW = chain(node("a", "SAY"))
STOPPED = ("a", "STOPPED")


def pauser(**traits):
    return yukta.supervisor("pauser", events=[LogLine], **traits)(
        lambda event, context: commands.PauseWorkflow()
    )


async def test_a_supervisor_given_to_open_engine_steers_runs(virtual_clock):
    @yukta.supervisor("guard", events=[LogLine])
    async def guard(event, context):
        return commands.StopWorkflow(yukta.StopMode.CANCEL, event.line)

    outcome = await run(SLOW, {"lines": ["too hot"]}, plugins=[say, guard])
    assert (outcome.status, outcome.error) == ("STOPPED", "too hot")


async def test_commands_past_twenty_in_a_second_are_dropped_and_counted(virtual_clock):
    async with supervised(pauser()) as watched:
        for _ in range(2):
            await start(watched.engine, SLOW, {"lines": ["x\n" * 30]})
            await trio.sleep(1.5)
        [summary] = watched.summaries()
        assert (summary.applied, summary.rate_limited) == (40, 20)
        assert await audit(watched.engine) == [("PauseWorkflowCommand", "pauser", True)] * 40


@pytest.mark.parametrize(("own", "for_all"), [(True, False), (False, True)])
async def test_a_dry_run_records_commands_and_applies_none(virtual_clock, own, for_all):
    async with supervised(pauser(dry_run=own), settings={"supervisor.dry-run": for_all}) as watched:
        execution = await start(watched.engine, SLOW, {"lines": ["x"]})
        assert (await execution.wait()).status == "SUCCESS"
        assert [(each.recorded, each.applied) for each in watched.summaries()] == [(1, 0)]
        assert await audit(watched.engine) == [("PauseWorkflowCommand", "pauser", False)]


async def test_a_supervisor_that_crashes_goes_on_after_a_delay(virtual_clock, caplog):
    seen = []

    @yukta.supervisor("shaky", events=[LogLine])
    async def shaky(event, context):
        seen.append(trio.current_time())
        return {"raise": lambda: 1 / 0, "answer": lambda: "pause", "rest": list}[event.line]()

    async with supervised(shaky) as watched:
        execution = await start(watched.engine, SLOW, {"lines": ["raise", "answer", "rest"]})
        assert (await execution.wait()).status == "SUCCESS"
    assert [time - seen[0] for time in seen[:3]] == [0, 1, 2]
    assert "ZeroDivisionError" in caplog.text
    assert "answers with one of yukta.commands" in caplog.text


async def test_a_supervisor_that_hangs_holds_up_no_run(virtual_clock):
    @yukta.supervisor("stuck")
    async def stuck(event, context):
        await trio.sleep_forever()

    assert (await run(SLOW, {"lines": ["x"] * 999}, plugins=[say, stuck])).status == "SUCCESS"


@pytest.mark.parametrize(
    "command",
    [
        commands.Restart(),
        commands.RestartFromNode("a"),
        commands.StopWorkflow(yukta.StopMode.CANCEL),
        commands.StopNode("a", immediate=True),
    ],
)
async def test_only_others_see_what_a_supervisors_command_causes(virtual_clock, command):
    own, others = [], []

    @yukta.supervisor("actor")
    async def actor(event, context):
        own.append(event)
        if isinstance(event, LogLine) and event.line == "go" and event.execution_id == first.id:
            await context.send(first.id, command)

    bystander = yukta.supervisor("bystander")(lambda event, context: others.append(event))
    async with supervised(actor, bystander) as watched:
        first = await start(watched.engine, SLOW, {"lines": ["wait", "go"], "gap": 1})
        await trio.sleep(2)

    def echoes(events):
        return [
            event
            for event in events
            if event.type == "ControlOutcome"
            or (isinstance(event, WorkflowStatusChanged) and event.execution_id != first.id)
            or (isinstance(event, NodeStatusChanged) and (event.node_id, event.status) == STOPPED)
        ]

    assert echoes(own) == []
    assert len(echoes(others)) >= 2


async def test_the_first_reviewer_to_refuse_wins_and_is_counted(virtual_clock):
    lenient = yukta.reviewer("lenient")(lambda review: None)
    late = yukta.reviewer("late", order=2)(lambda review: "late")
    early = yukta.reviewer("early", order=1)(lambda review: f"not for {review.actor}")
    async with supervised(late, early, lenient) as watched:
        execution = await start(watched.engine, SLOW)
        with pytest.raises(yukta.Forbidden, match="not for ops"):
            await watched.engine.command(execution.id, commands.PauseWorkflow(), "ops")
        assert [(s.id, s.kind, s.applied, s.rejected) for s in watched.summaries()] == [
            ("lenient", "CONTROL_PLANE", 1, 0),
            ("early", "CONTROL_PLANE", 0, 1),
            ("late", "CONTROL_PLANE", 0, 0),
        ]


@pytest.mark.parametrize("review", [lambda review: 1 / 0, lambda review: True])
async def test_a_faulty_reviewer_refuses_even_a_supervisor(virtual_clock, review):
    async with supervised(pauser(), yukta.reviewer("faulty")(review)) as watched:
        execution = await start(watched.engine, SLOW, {"lines": ["x"]})
        assert (await execution.wait()).status == "SUCCESS"
        assert [summary.rejected for summary in watched.summaries()] == [1, 1]


async def test_two_supervisors_cannot_share_an_id():
    with pytest.raises(yukta.Invalid, match="supervisor pauser is declared twice"):
        await run(SLOW, plugins=[pauser(), pauser()])


@pytest.mark.parametrize("decorator", [yukta.supervisor, yukta.reviewer])
def test_a_decorator_without_an_id_shows_the_right_call(decorator):
    with pytest.raises(TypeError, match=r'\("my-id"\)'):
        decorator(print)


async def test_a_supervisor_does_not_see_its_stop_of_a_run_that_was_parked(virtual_clock):
    stops = []

    @yukta.supervisor("stopper")
    async def stopper(event, context):
        if isinstance(event, LogLine) and event.line == "stop it":
            await context.send(parked.id, commands.StopWorkflow())
        elif getattr(event, "status", None) == "STOPPED":
            stops.append(event)

    async with supervised(stopper) as watched:
        waiting = chain(node("ask", "WAIT_FOR_SIGNAL", signal="go"))
        parked = await start(watched.engine, waiting, saying=SLOW)
        await trio.sleep(30)
        assert watched.engine.live_run(parked.id) is None
        await watched.engine.start(SESSION, "saying", {"lines": ["stop it"]})
        assert (await parked.wait()).status == "STOPPED"
        await trio.sleep(1)
    assert stops == []
