"""An agent repairs runs, with each call counted at the other side."""

import pytest

from tests.support.charges import ITEMS, LOST, charges, charging, second_charge_is
from tests.support.http_mock import HttpMock


@pytest.fixture
def mock():
    with HttpMock() as mock:
        second_charge_is(mock, LOST)
        yield mock


@pytest.fixture
async def run(agent, mock):
    await agent.save(charging(mock))
    return (await agent.run(ITEMS))["executionId"]


@pytest.mark.parametrize(
    ("tool", "arguments"), [("control_workflow", {}), ("control_node", {"nodeId": "pay"})]
)
async def test_a_retry_settles_a_doubt_by_its_key(agent, mock, run, tool, arguments):
    [doubt] = (await agent.own("get_workflow_status", run))["inDoubt"]
    doubts = {doubt["callKey"]: {"outcome": "done", "result": doubt["payload"] | {"found": True}}}
    made = await agent.own(tool, run, action="RETRY", doubts=doubts, **arguments)
    status, results = await agent.ending(*made["resultExecutionIds"])
    assert (status, results[-2]) == ("SUCCESS", {"n": 2, "found": True})
    assert charges(mock) == [[1], [2], [3]]


async def test_a_restart_is_counted_first_and_takes_the_current_definition(agent, mock, run):
    await agent.save(charging(mock, "/fixed"))
    trial = await agent.own("control_workflow", run, action="RESTART", latest=True, dryRun=True)
    assert trial["calls"] == {"kept": 0, "repeated": 1, "inDoubt": 1}
    assert trial["resultExecutionIds"] == []
    made = await agent.own("control_workflow", run, action="RESTART", latest=True)
    await agent.ending(*made["resultExecutionIds"])
    assert (mock.count("/charge"), mock.count("/fixed")) == (2, 3)


async def test_a_run_is_unresolved_until_it_is_really_dismissed(agent, run):
    own = {"sessionId": agent.session_id, "executionId": run, "action": "DISMISS"}
    assert "dryRun is not for" in await agent.error("control_workflow", **own, dryRun=True)
    [listed] = (await agent.own("get_workflow_history", unresolved=True))["executions"]
    assert listed["executionId"] == run
    await agent.call("control_workflow", **own, reason="Refunded")
    assert (await agent.own("get_workflow_status", run))["dismissed"]["reason"] == "Refunded"
    assert (await agent.own("get_workflow_history", unresolved=True))["executions"] == []
    assert (await agent.own("get_workflow_history", parentExecutionId=run))["executions"] == []
