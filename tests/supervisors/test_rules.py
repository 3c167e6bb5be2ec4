import json
from pathlib import Path

import pytest
import trio

import yukta
from tests.supervisors.support import audit, rule_file, supervised
from tests.support.workflows import chain, node, settle, start
from yukta import commands
from yukta.store import RunFilter

SLOW = chain(node("a", "SAY"))
FAILING = chain(node("first", "SPEND"), node("a", "FAIL"))
STOP = {"command": "StopWorkflow", "mode": "CANCEL"}


def rule(when, then=STOP, name="r"):
    return {"id": name, "when": when, "then": then}


async def sent_by(folder, rules, workflow=SLOW, payload=None):
    async with supervised(settings=rule_file(folder, *rules)) as watched:
        await start(watched.engine, workflow, payload)
        await trio.sleep(500)
        return [name.removesuffix("Command") for name, *_ in await audit(watched.engine)]


@pytest.mark.parametrize(
    ("when", "fires"),
    [
        ({"module": "SAY", "status": "running"}, True),
        ({"module": "SAY", "status": "FAILURE"}, False),
        ({"nodeId": "a", "workflowId": "main", "status": "RUNNING"}, True),
        ({"nodeId": "a", "workflowId": "other"}, False),
        ({"event": "LogLine", "if": "line.contains('hot') and level == 'WARN'"}, True),
        ({"if": "line.contains('hot')"}, True),
        ({"event": "LogLine", "if": "line / 2 > 1"}, False),
        ({"event": "LogLine", "if": "line"}, False),
    ],
)
async def test_a_rule_fires_when_all_of_its_keys_match(virtual_clock, tmp_path, when, fires):
    sent = await sent_by(tmp_path, [rule(when)], payload={"lines": ["too hot"]})
    assert sent == ["StopWorkflow"] * fires


@pytest.mark.parametrize(("lines", "gap", "times"), [(2, 1, 0), (3, 1, 1), (7, 1, 2), (7, 6, 0)])
async def test_a_count_needs_that_many_matches_in_time(virtual_clock, tmp_path, lines, gap, times):
    when = {"event": "LogLine", "count": 3, "withinSeconds": 10}
    rules = [rule(when, {"command": "ResumeNode"})]
    sent = await sent_by(tmp_path, rules, payload={"lines": ["x"] * lines, "gap": gap})
    assert sent == ["ResumeNode"] * times


async def test_matches_are_counted_for_each_run_apart(virtual_clock, tmp_path):
    settings = rule_file(tmp_path, rule({"event": "LogLine", "nodeId": "a", "count": 2}))
    async with supervised(settings=settings) as watched:
        runs = [await start(watched.engine, SLOW, {"lines": ["x"] * n}) for n in (1, 1, 2)]
        outcomes = [await each.wait() for each in runs]
    assert [outcome.status for outcome in outcomes] == ["SUCCESS", "SUCCESS", "STOPPED"]
    assert outcomes[2].error == "Stopped by rule"


@pytest.mark.parametrize(
    "name", ["PauseWorkflow", "ResumeWorkflow", "PauseNode", "ResumeNode", "StopNode"]
)
async def test_each_command_acts_on_the_events_run_and_node(virtual_clock, tmp_path, name):
    when = {"nodeId": "a", "status": "RUNNING"}
    async with supervised(settings=rule_file(tmp_path, rule(when, {"command": name}))) as watched:
        await start(watched.engine, SLOW)
        await settle()
        assert await audit(watched.engine) == [(f"{name}Command", "rules", True)]


@pytest.mark.parametrize(
    ("start_at", "sent"),
    [
        (None, "RestartFromNode"),
        ("first", "RestartFromNode"),
        ("metadata.absent", "Restart"),
        ("START", "Restart"),
    ],
)
async def test_attempt_bounds_the_restarts_of_a_failure(virtual_clock, tmp_path, start_at, sent):
    then = {"command": "RestartFromNode", "from": start_at}
    rules = [rule({"status": "FAILURE", "if": "attempt < 3"}, then)]
    assert await sent_by(tmp_path, rules, FAILING) == [sent] * 3


async def test_a_node_can_name_where_to_restart(virtual_clock, tmp_path):
    calls = []

    @yukta.processor("JUDGE", effect="repeatable")
    async def judge(message, options, context):
        calls.append(context.node_id)
        context.report({"again": "b"})
        return {}

    when = {"nodeId": "c", "status": "SUCCESS", "if": "attempt == 0"}
    then = {"command": "RestartFromNode", "from": "metadata.again"}
    settings = rule_file(tmp_path, rule(when, then))
    async with yukta.open_engine(None, plugins=[judge], settings=settings) as engine:
        await start(engine, chain(*(node(name, judge) for name in "abc")))
        await settle()
    assert "".join(calls) == "abcbc"


async def test_attempts_outlive_the_server_and_leave_out_peoples_restarts(virtual_clock, tmp_path):
    def restarting(times):
        when = {"status": "FAILURE", "if": f"attempt < {times}"}
        settings = rule_file(tmp_path, rule(when, {"command": "Restart"}))
        return supervised(data_dir=tmp_path / "data", settings=settings)

    async with restarting(2) as watched:
        await start(watched.engine, FAILING)
        await trio.sleep(1)
        newest = (await watched.engine.history.runs(RunFilter()))[0]
    async with restarting(3) as watched:
        await watched.engine.command(newest.execution_id, commands.Restart(), "ops")
        await trio.sleep(1)
        actors = [actor for _, actor, _ in await audit(watched.engine)]
    assert actors == ["rules", "rules", "ops", "rules"]


async def test_a_rule_sees_a_run_that_boot_aborts(virtual_clock, tmp_path):
    async with supervised(data_dir=tmp_path, settings={"execution.shutdown-timeout": 0}) as watched:
        await start(watched.engine, SLOW)
    when = {"module": "SAY", "status": "ABORTED"}
    settings = rule_file(tmp_path, rule(when, {"command": "Restart"})) | {"recovery.mode": "manual"}
    async with supervised(data_dir=tmp_path, settings=settings) as watched:
        await settle()
        assert await audit(watched.engine) == [("RestartCommand", "rules", True)]


@pytest.mark.parametrize(
    ("deny", "refusal"),
    [
        ({"command": "StopNode"}, "denied by rule keep"),
        ({"command": "StopNodeCommand", "reason": "Not today"}, "Not today"),
        ({"command": "StopNode", "if": "nodeId == 'a' and immediate and actor == 'ops'"}, "denied"),
        ({"command": "StopNode", "if": "reason.length() > 3"}, "denied"),
        ({"command": "StopNode", "if": "nodeId == 'audit'"}, None),
        ({"command": "StopWorkflow"}, None),
    ],
)
async def test_a_deny_rule_refuses_unless_its_if_is_false(virtual_clock, tmp_path, deny, refusal):
    async with supervised(settings=rule_file(tmp_path, {"id": "keep", "deny": deny})) as watched:
        execution = await start(watched.engine, SLOW)
        sending = watched.engine.command(execution.id, commands.StopNode("a", True), "ops")
        if refusal is None:
            assert (await sending).id == execution.id
        else:
            with pytest.raises(yukta.Forbidden, match=refusal):
                await sending


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (rule({"if": "status =="}), r"json:6:5: rules\[0\]\.when\.if: .*in rule 'r'"),
        (rule({"event": "LogLine", "if": "lien == 'x'"}), "did you mean 'line'"),
        (rule({}, {"command": "Stop"}), r"then\.command: expected one of .*in rule 'r'"),
        (rule({"event": "LogLine", "status": "FAILURE"}), "a LogLine has no status"),
        (rule({"event": "ControlOutcome"}, {"command": "PauseNode"}), "it needs a node"),
        (rule({"nodeID": "a"}), "did you mean 'nodeId'"),
        ({"id": "r", "deny": {"command": "StopNod"}}, "did you mean 'StopNode'.*in rule 'r'"),
        ({"id": "r", "when": {}}, "either `when` and `then`, or `deny`"),
        ({"deny": {"command": "StopNode"}}, r"rules\[0\]\.id"),
        (rule({}, name="fine"), "two rules have the id 'fine'"),
        ("stop", "expected an object"),
    ],
)
async def test_a_bad_rule_stops_the_start_and_is_named(tmp_path, bad, complaint):
    with pytest.raises(yukta.Invalid, match=complaint):
        async with supervised(settings=rule_file(tmp_path, bad, rule({}, name="fine"))):
            pass


async def test_a_missing_rule_file_stops_the_start(tmp_path):
    with pytest.raises(yukta.Invalid, match=r"Cannot read the rule file .*No such file"):
        async with supervised(settings={"supervisor.rules.file": tmp_path / "none.json"}):
            pass


async def test_the_manuals_rules_load(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "supervisors.md").read_text()
    rules = json.loads(manual.split("```json")[1].split("```")[0])["rules"]
    async with supervised(settings=rule_file(tmp_path, *rules)) as watched:
        assert [summary.kind for summary in watched.summaries()] == ["SUPERVISOR", "CONTROL_PLANE"]


async def test_a_rule_retries_a_failed_run_as_often_as_it_allows(virtual_clock, tmp_path):
    when = {"event": "WorkflowStatusChanged", "status": "FAILURE", "if": "attempt < 2"}
    assert await sent_by(tmp_path, [rule(when, {"command": "Retry"})], FAILING) == ["Retry"] * 2


async def test_a_rule_cannot_retry_a_run_on_a_nodes_event(virtual_clock, tmp_path):
    with pytest.raises(yukta.Invalid, match="must be WorkflowStatusChanged"):
        await sent_by(tmp_path, [rule({"status": "FAILURE"}, {"command": "Retry"})])
