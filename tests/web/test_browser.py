"""A person at the control room, in headless Chromium."""

import signal

from playwright.sync_api import expect

from tests.support.server import eventually
from tests.support.workflows import chain, each, node, session

BIG = 2**64 + 1
MARKUP = "</pre><img src=x onerror=alert(1)>"


def mapper(node_id, **mapping):
    return node(node_id, "MAPPER", mode="PROJECTION", mapping=mapping)


def gate():
    return node("gate", "WAIT_FOR_SIGNAL", signal="go")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def follow(page, name, exact=True):
    """Returns once the page has its scripts."""
    link = page.get_by_role("link", name=name, exact=exact)
    target = link.get_attribute("href")
    link.click()
    page.wait_for_url(lambda url: url.endswith(target))


def box(page, node_id):
    return page.locator(f".node[data-node='{node_id}']")


def open_node(page, node_id):
    box(page, node_id).click()
    expect(page.locator("#node h2")).to_have_text(node_id)
    return page.locator("#panel")


def start(page, payload):
    press(page, "Start a run")
    page.get_by_label("Payload").fill(payload)
    with page.expect_navigation():
        press(page, "Start")
    return page.url.partition("exec=")[2]


def run_is(page, state):
    expect(page.locator("#run-state")).to_have_text(state)


def retype(page, old, new):
    area = page.locator("textarea")
    assert old in area.input_value()
    area.fill(area.input_value().replace(old, new))


def mapping_of(server, session_id):
    return server.get(f"/api/sessions/{session_id}/workflows/main")["nodes"][1]["config"]["mapping"]


def test_a_run_is_started_watched_held_at_a_breakpoint_and_stepped(server, page):
    server.apply(session(chain(gate(), each(), mapper("twice", n="payload * 2")), "steps"))
    page.goto("/sessions/steps/workflow/main")
    run = start(page, '{"items": [1, 2, 3, 4, 5]}')
    expect(box(page, "gate")).to_have_attribute("data-state", "WAITING")

    panel = open_node(page, "twice")
    press(panel, "Breakpoint")
    page.get_by_label("Field").fill("payload")
    page.get_by_label("Equals").fill("3")
    press(page, "Set the breakpoint")
    expect(box(page, "twice")).to_contain_text("breakpoint")
    press(open_node(page, "gate"), "Approve")
    expect(box(page, "twice")).to_have_attribute("data-state", "PAUSED")

    open_node(page, "twice")
    expect(page.locator("#emitted")).to_have_text("2")
    press(panel, "Step")
    expect(panel.locator(".message pre")).to_contain_text(['"n": 2', '"n": 4', '"n": 6'])
    expect(page.locator("#emitted")).to_have_text("3")
    press(panel, "Skip")
    expect(box(page, "twice")).to_contain_text("skipping")
    press(panel, "Resume")
    run_is(page, "Success")
    expect(box(page, "out").locator(".counts")).to_have_text("5")
    assert server.results(run, "steps") == [{"n": 2}, {"n": 4}, {"n": 6}, 4, 5]


def test_a_failed_node_is_edited_and_retried_and_the_edit_rolled_back(server, page):
    server.apply(session(chain(mapper("share", each="12 / payload.parts")), "mend"))
    page.goto("/sessions/mend/workflow/main")
    start(page, '{"parts": 0}')
    run_is(page, "Failure")
    follow(page, "Open share")
    expect(page.locator("#node h2")).to_have_text("share")
    expect(page.locator("#panel .notice")).to_contain_text("division by zero")
    follow(page, "Log")
    expect(page.get_by_role("log")).to_contain_text("Ended FAILURE")

    follow(page, "Fix in the editor")
    retype(page, "payload.parts", "(payload.parts + ")
    expect(box(page, "share")).to_have_attribute("data-state", "FAILURE")
    expect(page.locator("#findings button")).to_contain_text("line 10")
    retype(page, "parts + ", "parts + 3)")
    expect(page.locator("#findings")).to_have_text("No problems")
    with page.expect_navigation():
        press(page, "Save")

    press(page, "Retry")
    expect(page.get_by_label("With the current definition")).to_be_checked()
    press(page, "Retry the node")
    run_is(page, "Success")
    follow(page, "Results")
    expect(page.locator(".message")).to_contain_text('"each": 4')

    follow(page, "Versions")
    expect(page.locator(".diff .added")).to_contain_text("(payload.parts + 3)")
    saves = page.get_by_role("navigation", name="Versions").get_by_role("link")
    with page.expect_navigation():
        saves.last.click()
    press(page, "Roll back to this")
    press(page, "Roll back")
    expect(saves).to_have_count(3)
    assert mapping_of(server, "mend") == {"each": "12 / payload.parts"}


def test_the_inbox_shows_a_payload_as_text_with_every_digit_and_approves_it(server, page):
    server.apply(session(chain(gate()), "inbox"))
    page.goto("/sessions/inbox/workflow/main")
    run = start(page, f'{{"id": {BIG}, "name": "{MARKUP}"}}')
    page.goto("/approvals")
    card = page.locator(".approval", has_text="inbox / main")
    expect(card.locator("pre")).to_have_text(f'{{ "id": {BIG}, "name": "{MARKUP}" }}')
    card.get_by_label("Note").fill("fine by me")
    card.get_by_label("Note").press("Enter")

    server.start_run({}, session="inbox")
    expect(card).to_have_count(2)
    expect(card.first.get_by_label("Note")).to_have_value("fine by me")
    press(card.first, "Approve")
    expect(card).to_have_count(1)
    assert server.results(run, "inbox") == [{"id": BIG, "name": MARKUP}]
    [message] = server.get(f"/api/executions/{run}/nodes/gate/output")["messages"]
    assert "fine by me" in str(message["metadata"])


def test_a_paused_run_can_be_resumed_after_other_commands_then_stopped_and_restarted(server, page):
    server.apply(session(chain(gate()), "hold"))
    run = server.start_run({}, session="hold")
    page.goto(f"/executions/{run}")
    bar = page.locator("#run")
    press(bar, "Pause")
    run_is(page, "Paused")
    press(open_node(page, "out"), "Pause")
    expect(box(page, "out")).to_contain_text("paused")
    press(bar, "Resume")
    run_is(page, "Running")
    press(bar, "Stop")
    bar.get_by_label("Cancels all work now. Nodes").check()
    press(bar, "Stop the run")
    run_is(page, "Stopped")
    press(bar, "Restart")
    press(bar, "Restart the run")
    expect(bar).to_contain_text(f"Continues {run[-8:]}")


def test_the_editor_keeps_every_digit_and_does_not_overwrite_another_save(server, page):
    def save(value):
        constant = node("in", "CONSTANT_SOURCE", variables={"id": BIG})
        workflow = chain(mapper("m", a=value))
        server.apply(session({**workflow, "nodes": [constant, *workflow["nodes"][1:]]}, "race"))

    save("'first'")
    page.goto("/sessions/race/workflow/main/edit")
    page.get_by_label("JSON").check()
    expect(page.locator(".painted")).to_contain_text(f'"id": {BIG}')
    retype(page, "first", "mine")
    save("'theirs'")
    page.keyboard.press("Control+s")
    expect(page.locator("#conflict .removed")).to_contain_text("theirs")
    assert mapping_of(server, "race") == {"a": "'theirs'"}

    with page.expect_navigation():
        press(page, "Replace theirs")
    assert mapping_of(server, "race") == {"a": "'mine'"}
    assert str(BIG) in server.client.get("/api/sessions/race/config").text


def test_a_new_session_is_drawn_as_it_is_typed_and_runs(page):
    page.goto("/sessions/new")
    expect(box(page, "greet")).to_be_visible()
    retype(page, "done", "finish")
    expect(box(page, "finish")).to_be_visible()
    press(page, "Save")
    follow(page, "hello", exact=False)
    press(page, "Start a run")
    page.get_by_label("Payload").fill("[1]")
    press(page, "Start")
    expect(page.locator("#start .refusal")).to_contain_text("payload: Expected")
    page.get_by_label("Payload").fill("")
    page.keyboard.press("Control+Enter")
    run_is(page, "Success")


def test_a_graph_of_500_nodes_is_panned_zoomed_and_opened_by_keyboard(server, page):
    server.apply(session(chain(*(mapper(f"n{n}", a="1") for n in range(498))), "large"))
    page.goto(f"/executions/{server.start_run({}, session='large')}")
    expect(page.locator(".node[data-state=SUCCESS]")).to_have_count(500)
    expect(box(page, "out")).not_to_be_in_viewport()
    page.locator(".viewport").press("0")
    expect(box(page, "out")).to_be_in_viewport()

    page.reload()
    page.mouse.move(300, 600)
    page.mouse.down()
    page.mouse.move(300, 200, steps=3)
    page.mouse.up()
    expect(box(page, "in")).not_to_be_in_viewport()
    page.locator(".viewport").press("Tab")
    expect(box(page, "in")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.locator("#node h2")).to_have_text("in")
    page.keyboard.press("Escape")
    expect(page.locator(".timeline a")).to_have_count(500)


def test_a_schedule_is_suspended_and_resumed_and_limits_are_set(server, page):
    workflow = chain()
    workflow["nodes"][0] = node("in", "SCHEDULE_TRIGGER", cron="0 0 29 2 *", runPerTick=True)
    server.apply(session(workflow, "ticks"))
    page.goto("/sessions/ticks/workflow/main")
    press(page, "Suspend the schedule")
    expect(page.locator("#schedule .status")).to_have_text("Suspended")
    press(page, "Resume the schedule")
    expect(page.locator("#schedule")).to_contain_text("Next tick")

    follow(page, "Control")
    press(page, "Change")
    page.get_by_label("In all").fill("1234")
    press(page, "Set the limits")
    expect(page.locator("#audit")).to_contain_text("SetLimits(1234, 0)")


def test_no_page_is_wider_than_a_phone(server, page):
    server.apply(session(chain(gate(), description="word " * 50), "narrow"))
    run = server.start_run({"text": "x" * 500}, session="narrow")
    page.set_viewport_size({"width": 360, "height": 740})
    here = "/sessions/narrow/workflow/main"
    lists = ("/", "/approvals", "/history", "/plugins", "/control", "/sessions/narrow")
    for path in (*lists, f"{here}?exec={run}&node=gate", f"{here}/edit", f"{here}/versions"):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_recovering_shows_the_calls_in_doubt_first(server, page, tmp_path):
    server.apply(session(chain(node("pay", "HOLD")), "crash"))
    run = server.start_run({"file": str(tmp_path / "go")}, session="crash")
    eventually((tmp_path / "go.began").exists)
    server.restart(signal.SIGKILL)
    [doubt] = server.wait_for(run)["inDoubt"]
    (tmp_path / "go").touch()

    page.goto(f"{server.url}/executions/{run}")
    press(page, "Recover")
    expect(page.get_by_role("dialog")).to_contain_text(doubt["callKey"])
    press(page, "Recover the run")
    run_is(page, "Success")


def test_the_dialog_that_deletes_a_session_keeps_its_counts_up_to_date(page, server):
    server.apply(session(chain(), "doomed"))
    page.goto("/sessions/doomed")
    page.get_by_role("button", name="Delete", exact=True).click()
    server.start_run(session="doomed")
    expect(page.get_by_role("dialog")).to_contain_text("1 run in the history")
    with page.expect_navigation():
        page.get_by_role("button", name="Delete the session").click()
    assert server.client.get("/api/sessions/doomed").status_code == 404
