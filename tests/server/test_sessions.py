import json

import pytest

from tests.server.rig import all_pages, approve, faults
from tests.support.server import Server
from tests.support.workflows import chain, graph, line, node, session


def mapping(value):
    return chain(node("map", "MAPPER", mode="PROJECTION", mapping={"v": value}))


def save(room, document, etag):
    return room.server.client.post("/api/sessions", json=document, headers={"if-match": etag})


def test_applying_replaces_the_whole_session(room):
    room.apply(chain(), other=chain())
    applied = room.apply(chain())
    assert (applied["createdWorkflows"], applied["removedWorkflows"]) == (["main"], ["other"])
    assert room.server.get(room.path)["workflowIds"] == ["main"]


def test_an_invalid_session_changes_nothing(room):
    room.apply(chain())
    bad = session(chain(node("x", "NOPE")), room.name, other=chain())
    assert faults(room.server.client.post("/api/sessions", json=bad)) == [
        "workflows.main.nodes[1].type"
    ]
    assert room.server.get(room.path)["workflowIds"] == ["main"]


def test_a_save_on_a_stale_etag_is_refused(room):
    room.apply(mapping("1"))
    etag = room.server.client.get(f"{room.path}/config").headers["etag"]
    assert save(room, session(mapping("2"), room.name), etag).status_code == 200
    assert save(room, session(mapping("3"), room.name), etag).status_code == 412
    assert save(room, session(chain(), "never-saved"), "*").status_code == 412


def notifying(url):
    return line(node("in", "API_TRIGGER"), node("tell", "NOTIFY_TERMINAL", url=url))


def test_two_editors_of_a_credential_conflict_and_the_diff_names_it(room):
    def save(url):
        document = session(notifying(url), room.name)
        headers = {"if-match": first.headers["etag"]}
        return room.server.client.post("/api/sessions", json=document, headers=headers).status_code

    room.apply(notifying("https://chat.test/hush"))
    first = room.server.client.get(f"{room.path}/config")
    assert (save("https://chat.test/mine"), save("https://chat.test/yours")) == (200, 412)
    assert room.server.get(f"{room.path}/config") == first.json()["data"]
    path = f"{room.path}/workflows/main/versions"
    difference = room.server.get(f"{path}/diff", **{"from": room.server.get(path)[1]["id"]})
    assert difference["changedCredentials"] == ["tell.url"]


def test_an_etag_cannot_be_worked_out_on_another_server(room, tmp_path):
    with Server(tmp_path) as other:
        tags = set()
        for server in (room.server, other):
            server.apply(session(notifying("https://chat.test/hush"), room.name))
            tags.add(server.client.get(f"{room.path}/config").headers["etag"])
    assert len(tags) == 2


def test_a_file_with_a_mask_is_not_loaded(tmp_path):
    headers = {"Authorization": "******"}
    call = node("call", "HTTP_REQUEST", url="https://a.test", headers=headers)
    (tmp_path / "s.json").write_text(json.dumps(session(chain(call))))
    server = Server(tmp_path, "--load=s.json")
    assert server.launch().wait(60) != 0
    assert "headers.Authorization: ****** stands for a stored value" in server.output


def test_a_session_that_is_read_and_saved_back_keeps_its_hidden_credential(room):
    call = node("call", "HTTP_REQUEST", url="http://127.0.0.1/", headers={"Authorization": "hush"})
    room.apply(chain(call))
    read = room.server.client.get(f"{room.path}/config")
    assert "hush" not in read.text + room.server.client.get(f"{room.path}/workflows/main").text
    assert save(room, read.json()["data"], read.headers["etag"]).status_code == 200
    assert room.server.client.get(f"{room.path}/config").headers["etag"] == read.headers["etag"]


def test_a_session_is_deleted_only_once_its_runs_have_ended(room):
    run = room.waiting(1)
    assert room.server.client.delete(room.path).status_code == 409
    approve(room.server, run)
    room.server.wait_for(run)
    assert "data" not in room.server.client.delete(room.path).json()
    for path in ("", "/workflows/main/versions"):
        assert room.server.client.get(room.path + path).status_code == 404


def test_a_new_session_inherits_nothing_from_a_deleted_one_of_its_name(server):
    counter = session(chain(node("count", "KV_STORE", op="incr", key="n")), "reused")
    for _ in range(2):
        server.apply(counter)
        assert server.get("/api/workflow/reused/history") == []
        run = server.start_run(session="reused")
        assert server.results(run, "reused") == [{"key": "n", "value": 1}]
        server.client.delete("/api/sessions/reused").raise_for_status()
    assert server.client.get(f"/api/executions/{run}").status_code == 404


def test_paging_gives_each_session_once_whatever_its_id(server):
    names = ["größe", "100%25", "a b", "日本"]
    for name in names:
        server.apply({**session(chain(), name), "tags": {"team": "x"}})
    ids = all_pages(server, "/api/sessions", limit=1)
    assert ids == sorted(set(ids) | set(names))
    summaries = all_pages(server, "/api/sessions/summaries", limit=3)
    assert [each["sessionId"] for each in summaries] == ids
    assert summaries[ids.index("a b")]["tags"] == ["team"]


@pytest.mark.parametrize("path", ["/api/sessions", "/api/sessions/summaries"])
def test_a_cursor_outlives_its_session(server, path):
    for name in ("~1", "~2"):
        server.apply(session(chain(), name))
    before = server.get(path, cursor="~1")
    server.client.delete("/api/sessions/~1").raise_for_status()
    assert server.get(path, cursor="~1") == before != []


def test_an_invalid_workflow_still_gets_its_ports_and_warnings(server):
    branch = node(
        "if", "BRANCH", mode="SELECT_KEY", selector="payload.k", cases={"a": "left", "b": "right"}
    )
    batch = node("all", "AGGREGATE", engine={"onError": "CONTINUE"})
    nodes = [node("in", "API_TRIGGER"), branch, node("x", "NOPE"), batch]
    found = server.post("/api/sessions/validate", graph(nodes, "in if", "if x left", "x all"))
    assert not found["valid"]
    assert found["message"].startswith(found["problems"][0]["path"])
    assert found["outputPorts"] == {"in": ["default"], "if": ["left", "right"], "all": ["default"]}
    assert "has no effect" in found["warnings"][0]


def test_a_valid_workflow_has_no_problems(server):
    found = server.post("/api/sessions/validate", chain())
    assert (found["valid"], found["problems"], "message" in found) == (True, [], False)


def test_a_workflow_is_listed_with_its_latest_status_and_drawn_in_order(room):
    workflow = mapping("1")
    room.run({**workflow, "nodes": workflow["nodes"][::-1]})
    (listed,) = room.server.get(f"{room.path}/workflows")
    assert (listed["nodeCount"], listed["edgeCount"], listed["status"]) == (3, 2, "SUCCESS")
    assert room.server.get(f"{room.path}/workflows/main/graph")["topologicalOrder"] == [
        "in",
        "map",
        "out",
    ]


def test_versions_can_be_compared_noted_and_brought_back(room):
    server, path = room.server, f"{room.path}/workflows/main"
    for workflow in (mapping("1"), mapping("1"), mapping("2"), chain()):
        room.apply(workflow)
    _, second, first = (version["id"] for version in server.get(f"{path}/versions"))
    assert server.get(f"{path}/versions/diff", **{"from": first, "to": second})["changedNodes"] == [
        "map"
    ]
    since_first = server.get(f"{path}/versions/diff", **{"from": first})
    assert (since_first["removedNodes"], since_first["addedEdges"]) == (
        ["map"],
        ["in -> out:default"],
    )
    server.post(f"{path}/versions/note", version=first, note=" good ")
    room.apply(other=chain())
    server.post(f"{path}/rollback", version=first)
    assert [each.get("note") for each in server.get(f"{path}/versions")] == [
        None,
        None,
        None,
        "good",
    ]
    assert server.results(room.start(), room.name) == [{"v": 1}]


@pytest.mark.parametrize("call", ["rollback", "versions/note"])
def test_an_unknown_version_is_not_found(room, call):
    room.apply(chain())
    assert (
        room.server.client.post(f"{room.path}/workflows/main/{call}?version=1").status_code == 404
    )


def test_yaml_is_refused_with_the_way_to_send_it(server):
    headers = {"Content-Type": "application/yaml"}
    answer = server.client.post("/api/sessions", content="sessionId: a", headers=headers)
    assert (answer.status_code, "yukta session apply" in answer.text) == (400, True)
