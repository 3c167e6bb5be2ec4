"""What the pages say and what the editor saves, with no browser."""

import json
import re
import subprocess
import sys
from html import unescape

import pytest

from tests.support.server import eventually
from tests.support.workflows import chain, line, node, session


def open_editor(server, path):
    """Returns a function that saves a text, based on what the page was given."""
    tag = unescape(re.search(r'data-tag="(.*?)"', server.client.get(path).text)[1])

    def save(document):
        form = {"text": json.dumps(document), "format": "json", "ifMatch": tag}
        return server.client.post(path, data=form)

    return save


def descriptions(server, session_id):
    workflows = server.get(f"/api/sessions/{session_id}/workflows")
    return {each["workflowId"]: each["description"] for each in workflows}


def link(text, label):
    return unescape(re.search(rf'href="([^"]*)"[^>]*>{label}<', text)[1])


def test_pages_allow_no_inline_script_or_style(server):
    policy = server.client.get("/").headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "style-src 'self'"} <= {*policy.split("; ")}


def test_an_asset_that_the_browser_has_is_not_sent_again(server):
    etag = server.client.get("/assets/main.js").headers["etag"]
    assert server.client.get("/assets/main.js", headers={"if-none-match": etag}).status_code == 304
    assert server.client.get("/assets/_site.py").status_code == 404


def test_names_with_markup_stay_text_on_every_page(server):
    name = "<i>'\"&?#"
    workflow = chain(node(name, "WAIT_FOR_SIGNAL", signal=name), description=name)
    server.apply({**session(None, name, **{name: workflow}), "name": name})
    here = server.client.get(f"/executions/{server.start_run({name: name}, name, name)}")
    here = here.headers["location"]
    workflow_page = here.partition("?")[0]
    for path in ("/", "/history", here, f"{workflow_page}/versions", f"{workflow_page}/edit"):
        text = server.client.get(path).text
        assert (name in unescape(text), "<i>" in text) == (True, False), path


def test_a_run_is_drawn_as_it_was_defined_when_it_started(server):
    server.apply(session(chain(node("old", "DELAY", delayMs=1)), "pinned"))
    run = server.start_run(session="pinned")
    server.apply(session(chain(node("new", "DELAY", delayMs=1)), "pinned"))
    text = server.client.get(f"/executions/{run}", follow_redirects=True).text
    assert re.findall(r'class="node" data-node="(\w+)"', text) == ["in", "old", "out"]


@pytest.mark.parametrize("query", ["node=in", "node=out", "tab=results"])
def test_a_long_stream_is_shown_a_page_at_a_time_up_to_its_last_message(server, query):
    server.apply(session(line(node("in", "COUNT", to=5000), node("out", "CONSOLE_TERMINAL")), "l"))
    server.wait_for(run := server.start_run(session="l"))
    first = server.client.get(f"/sessions/l/workflow/main?exec={run}&{query}").text
    pages = [first, *(server.client.get(link(first, label)).text for label in ("Later", "Last"))]
    numbers = [list(map(int, re.findall(r'"n": (\d+)', unescape(page)))) for page in pages]
    assert (numbers[0], numbers[1]) == (list(range(20)), list(range(20, 40)))
    assert (numbers[2][-1], ">Later<" in pages[2]) == (4999, False)


def test_history_is_filtered_and_paged_with_no_gap_or_repeat(server):
    server.apply(session(chain(), "many"))
    batch = {"sessionId": "many", "workflowId": "main", "payloads": [{}] * 60}
    runs = server.post("/api/workflow/start/batch", batch)["executionIds"]
    first = server.client.get("/history?sessionId=many&status=").text
    both = first + server.client.get(link(first, "Older")).text
    assert sorted(re.findall(r'id="run-(.*?)"', both)) == sorted(runs)
    assert "No run matches" in server.client.get("/history?sessionId=many&status=failure").text
    assert server.client.get("/history?since=soon").status_code == 400


def test_saving_one_workflow_keeps_a_save_of_another(server):
    server.apply(session(chain(), "two", other=chain()))
    mine, theirs = (
        open_editor(server, f"/sessions/two/workflow/{w}/edit") for w in ("main", "other")
    )
    theirs(chain(description="theirs"))
    mine(chain(description="mine"))
    assert descriptions(server, "two") == {"main": "mine", "other": "theirs"}


@pytest.mark.parametrize("path", ["/edit", "/workflow/main/edit", "/workflow/added/edit"])
def test_of_two_saves_from_the_same_text_the_second_is_refused(server, path):
    def document(word):
        return (
            session(chain(description=word), "both") if path == "/edit" else chain(description=word)
        )

    server.apply(session(chain(), "both"))
    save = open_editor(server, f"/sessions/both{path}")
    assert [save(document(word)).status_code for word in ("first", "second")] == [200, 412]
    assert {*descriptions(server, "both").values()} - {None} == {"first"}


def test_a_session_is_not_replaced_from_the_editor_of_a_new_or_another_one(server):
    for name in ("taken", "beside"):
        server.apply(session(chain(description="kept"), name))
    assert "exists already" in open_editor(server, "/sessions/new")(session(chain(), "taken")).text
    assert (
        "must stay" in open_editor(server, "/sessions/beside/edit")(session(chain(), "taken")).text
    )
    assert descriptions(server, "taken") == {"main": "kept"}


@pytest.mark.parametrize(
    ("text", "line_number"),
    [
        ("", 1),
        ("[1]", 1),
        ("nodes: 5\nedges: {a: b}", 1),
        ("nodes:\n  - nodeId: a\n  type: [", 3),
        ("\ufeffedges: []\r\nnodes:\r\n  - {nodeId: a, type: NOPE}\r\n", 3),
        ("nodes: [{nodeId: a}, {nodeId: a}, 7]\nedges:\n  - {source: a, target: a}", 1),
        ("workflows:\n  a: 1\n  b:\n    edges: []\n    nodes: [{nodeId: a, type: NOPE}]", 5),
    ],
)
def test_a_broken_text_gets_a_problem_at_its_line(server, text, line_number):
    answer = server.client.post("/editor/preview", data={"text": text, "format": "yaml"})
    assert f'data-line="{line_number}"' in answer.text


def test_a_session_named_new_has_a_page(server):
    server.apply({**session(chain(), "new"), "name": "Not the editor"})
    assert (
        "Recent runs" in server.client.get(link(server.client.get("/").text, "Not the editor")).text
    )


def test_the_control_page_lists_a_worker(server):
    options = ["--server", server.url, "--pool=office", "--type=HTTP_REQUEST", "--capacity=3"]
    command = [sys.executable, "-m", "yukta", "worker", *options]
    with subprocess.Popen(command, env=server.env, cwd=server.folder) as worker:
        try:
            eventually(lambda: worker.poll() is not None or server.get("/api/workers"))
            text = server.client.get("/control").text
        finally:
            worker.kill()
    assert ("<td>office</td>" in text, "0 of 3" in text) == (True, True)


def test_deleting_a_session_says_what_goes_with_counts(server):
    for key in "ab":
        server.apply(session(chain(node("count", "KV_STORE", op="incr", key=key)), "doomed"))
    for _ in range(3):
        server.wait_for(server.start_run(session="doomed"))
    text = server.client.get("/sessions/doomed").text
    for part in ("1 workflow, and 2 saved versions", "3 runs in the history", "1 stored value,"):
        assert part in text
