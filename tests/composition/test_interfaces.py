"""Schedules and a workflow's own fields, through REST, MCP and the command line."""

import pytest

from tests.composition.test_schedules import tick
from tests.mcp.support import connect
from tests.support.command_line import invoke
from tests.support.server import Server, eventually
from tests.support.workflows import SESSION, chain, each, graph, line, node, session

KEY = "dummy-key-of-the-schedule-tests"
PATH = f"/api/sessions/{SESSION}"
OUT = node("out", "CONSOLE_TERMINAL")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--api-keys[0].name=ops", f"--api-keys[0].key={KEY}", "--api-keys[0].role=ADMIN"]
    with Server(tmp_path_factory.mktemp("schedules"), *flags, key=KEY) as server:
        server.apply(session(line(tick(cron="@yearly", zone="UTC"), OUT), plain=chain()))
        yield server


def test_rest_shows_the_next_tick_and_audits_a_suspension(server):
    [armed] = server.get(f"{PATH}/schedules")
    assert (armed["workflowId"], armed["nextTick"][4:]) == ("main", "-01-01T00:00:00.000Z")
    suspended = server.post(f"{PATH}/workflows/main/schedule/suspend")
    assert [suspended] == server.get(f"{PATH}/schedules")
    assert suspended == armed | {"suspended": True, "nextTick": None}
    assert server.post(f"{PATH}/workflows/main/schedule/resume") == armed
    assert [(e["command"], e["actor"]) for e in server.get("/api/control/audit", limit=2)] == [
        ("ResumeSchedule(test/main)", "key:ops"),
        ("SuspendSchedule(test/main)", "key:ops"),
    ]
    assert server.client.post(f"{PATH}/workflows/plain/schedule/suspend").status_code == 404


async def test_an_agent_suspends_and_resumes(server):
    async with connect(server, key=KEY) as agent:
        for action in ("SUSPEND", "RESUME"):
            answer = await agent.own("control_schedule", workflowId="main", action=action)
            assert answer["suspended"] is (action == "SUSPEND")
            assert await agent.own("list_schedules") == {"schedules": [answer]}


def test_the_command_line_suspends_and_resumes(server, capfd):
    def schedule(*arguments):
        return invoke(capfd, "schedule", *arguments, "--url", server.url, "--token", KEY)

    assert schedule("suspend", SESSION, "main").out == "Schedule suspended: main\n"
    assert schedule("list", SESSION).rows[1] == ["main", "@yearly", "-", "true", "0", "-", "-"]
    assert schedule("resume", SESSION, "main").out.endswith("-01-01T00:00:00.000Z\n")


def test_two_servers_fire_each_tick_once_and_the_survivor_counts_on(tmp_path, database_url):
    flag = f"--database-url={database_url}"

    def ticks(server):
        return server.get(f"{PATH}/schedules")[0]["ticks"]

    with Server(tmp_path / "a", flag) as first:
        first.apply(session(line(tick(seconds=0.2), OUT)))
        with Server(tmp_path / "b", flag) as survivor:
            eventually(lambda: ticks(survivor))
            first.kill()
            before = ticks(survivor)
            eventually(lambda: ticks(survivor) > before + 1)
            count = survivor.post(f"{PATH}/workflows/main/schedule/suspend")["ticks"]
            runs = survivor.get(f"/api/workflow/{SESSION}/history")
            fired = [survivor.results(run["executionId"])[0]["tick"] for run in runs]
    assert sorted(fired) == list(range(1, count + 1))


def test_the_graph_and_the_diff_show_a_fallback(server):
    nodes, path = [node("in", "API_TRIGGER"), each(), OUT], "/api/sessions/drawn/workflows/main"
    server.apply(session(graph(nodes, "in each", "each out"), "drawn"))
    [old] = server.get(f"{path}/versions")
    fields = {"onError": "dead", "concurrency": {"limit": 1}}
    dead = node("dead", "CONSOLE_TERMINAL")
    server.apply(session(graph([dead, *nodes], "in each", "each out", **fields), "drawn"))
    drawn = server.get(f"{path}/graph")
    assert drawn["errorEdges"] == [{"source": "each", "target": "dead", "sourcePort": "error"}]
    assert drawn["topologicalOrder"].index("dead") > drawn["topologicalOrder"].index("each")
    assert server.get(f"{path}/versions/diff", **{"from": old["id"]})["changedSettings"] == [
        *fields
    ]
