"""A server with keys: who gets in, what they are shown, and what their cookie is good for."""

from functools import partial

import httpx
import pytest
import trio
from playwright.sync_api import expect

import yukta
from tests.support.server import Server, eventually
from tests.support.workflows import chain, node, session
from yukta.server._sign_ins import LIFETIME, SignIns
from yukta.server._streams import Streams
from yukta.service import EventSource, Keyring, Role, WaitScope
from yukta.settings import load_settings

KEYS = {
    "admin": 'role = "ADMIN"',
    "operator": 'role = "OPERATOR"',
    "viewer": 'role = "VIEWER"',
    "limited": 'role = "OPERATOR"\nsessions = ["ours"]',
}
PASSWORD = "a-literal-credential"


def key_of(name):
    return f"{name}-key-for-the-tests"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = tmp_path_factory.mktemp("keys") / "yukta.toml"
    tables = (f'[[api-keys]]\nkey = "{key_of(name)}"\n{rest}\n' for name, rest in KEYS.items())
    config.write_text("".join(tables))
    with Server(config.parent, f"--config={config}", key=key_of("admin")) as server:
        yield server


@pytest.fixture(scope="module")
def runs(server):
    """A run in each session, waiting for an answer."""
    call = node("call", "HTTP_REQUEST", url=server.url, headers={"Authorization": PASSWORD})
    runs = {}
    for name in ("ours", "theirs"):
        server.apply(session(chain(node("gate", "WAIT_FOR_SIGNAL", signal="go"), call), name))
        runs[name] = server.start_run({"of": name}, session=name)
        eventually(lambda name=name: server.get(f"/api/sessions/{name}/approvals"))
    return runs


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        yield client


def sign_in(client, name, **fields):
    return client.post("/sign-in", data={"key": key_of(name), **fields})


def test_a_browser_signs_in_goes_where_it_meant_to_acts_and_signs_out(page, runs):
    page.goto(f"/sessions/ours/workflow/main?exec={runs['ours']}")
    for name in ("nobody", "operator"):
        page.get_by_label("API key").fill(key_of(name))
        with page.expect_navigation():
            page.keyboard.press("Enter")
    for control in ("Pause", "Resume"):
        page.get_by_role("button", name=control).click()
    expect(page.locator("#run-state")).to_have_text("Running")
    assert page.evaluate("document.cookie") == ""
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_the_cookie_is_not_the_key_and_is_worthless_after_signing_out(client):
    header = sign_in(client, "admin").headers["set-cookie"]
    assert {"HttpOnly", "SameSite=Lax"} <= set(header.split("; "))
    assert key_of("admin") not in header
    cookie = {"cookie": header.partition(";")[0]}
    assert client.get("/api/sessions", headers=cookie).status_code == 200
    client.post("/sign-out")
    assert client.get("/api/sessions", headers=cookie).status_code == 401


def test_a_cookie_changes_things_only_from_the_servers_own_pages(server, client):
    sign_in(client, "admin")

    def status(path, **headers):
        return client.post(path, headers=headers).status_code

    assert status("/api/scheduler/limits", origin=server.url) == 200
    assert status("/mcp", origin=server.url) == 401
    for path in ("/api/scheduler/limits", "/sessions/new"):
        assert status(path) == 401
        assert status(path, origin="https://elsewhere.example") == 403
        assert status(path, origin="null") == 403


@pytest.mark.parametrize("elsewhere", ["//a.example", "/\\a.example", "https://a.example", "/\t/a"])
def test_signing_in_never_leads_to_another_site(client, elsewhere):
    assert sign_in(client, "viewer", next=elsewhere).headers["location"] == "/"


@pytest.mark.parametrize(
    ("name", "offered"),
    [
        ("viewer", set()),
        ("operator", {"Start a run", "Approve", "Breakpoint"}),
        ("admin", {"Start a run", "Approve", "Breakpoint", "Edit", "Set the limits", "Delete"}),
    ],
)
def test_only_the_controls_that_the_role_allows_are_offered(client, runs, name, offered):
    sign_in(client, name)
    run = f"/sessions/ours/workflow/main?exec={runs['ours']}&node=gate"
    text = "".join(client.get(p).text for p in (run, "/approvals", "/control", "/sessions/ours"))
    controls = ("Start a run", "Approve", "Breakpoint", "Edit", "Set the limits", "Delete")
    assert {control for control in controls if control in text} == offered


def test_the_editor_refuses_a_role_that_may_not_save(server, client, runs):
    sign_in(client, "operator")
    form = {"text": "nodes: []", "format": "yaml", "ifMatch": "none"}
    assert client.get("/sessions/ours/workflow/main/edit").status_code == 403
    for path in ("/sessions/new", "/sessions/ours/edit", "/editor/preview"):
        assert client.post(path, data=form, headers={"origin": server.url}).status_code == 403


def test_a_limited_key_sees_only_its_own_sessions(client, runs):
    sign_in(client, "limited")
    for path in ("/", "/approvals", "/history"):
        text = client.get(path).text
        assert ("/sessions/ours" in text, "theirs" in text) == (True, False)
    refusals = {
        "/control": 403,
        "/history?sessionId=theirs": 403,
        "/sessions/theirs": 403,
        "/sessions/theirs/workflow/main": 403,
        "/sessions/theirs/workflow/main/versions": 403,
        f"/sessions/ours/workflow/main?exec={runs['theirs']}": 404,
        f"/executions/{runs['theirs']}": 404,
    }
    assert {path: client.get(path).status_code for path in refusals} == refusals


def test_no_page_shows_a_literal_credential(client, runs):
    sign_in(client, "admin")
    options = f"?node=call&tab=options&exec={runs['ours']}"
    for rest in ("?node=call", options, "/versions", "/edit"):
        text = client.get(f"/sessions/ours/workflow/main{rest}").text
        assert ("******" in text, PASSWORD in text) == (True, False)


@pytest.mark.parametrize("path", ["/sign-out", "/sign-in"])
def test_a_stream_ends_with_its_sign_in(server, client, path):
    sign_in(client, "viewer")
    with client.stream("GET", "/api/events/stream") as stream:
        assert stream.status_code == 200
        client.post(path, data={"key": key_of("operator")})
        assert stream.read() == b""


async def follow_until_it_ends(caller):
    source = EventSource("quiet", 0, lambda _: trio.Event().wait(), None)
    return [frame async for frame in Streams(WaitScope()).frames(source, "", caller.signed_out)]


def sign_ins_on(engine, role="VIEWER", key="k"):
    keys = Keyring(load_settings({"api-keys": [{"key": key, "role": role}]}, environ={}))
    sign_ins = SignIns(engine.store, keys)
    return sign_ins, partial(sign_ins.begin, keys.identify(key.encode()))


async def test_a_stream_ends_when_its_sign_in_expires(virtual_clock):
    async with yukta.open_engine(None) as engine:
        sign_ins, begin = sign_ins_on(engine)
        token = await begin()
        await follow_until_it_ends(await sign_ins.caller_of(token))
        assert trio.current_time() == pytest.approx(LIFETIME, abs=5)
        await trio.sleep(1)
        assert await sign_ins.caller_of(token) is None


async def test_a_stream_ends_when_its_sign_in_makes_room_for_another(virtual_clock, monkeypatch):
    monkeypatch.setattr("yukta.server._sign_ins._MOST_AT_ONCE", 2)
    async with yukta.open_engine(None) as engine:
        sign_ins, begin = sign_ins_on(engine)
        oldest = await begin()
        first, second = await sign_ins.caller_of(oldest), await sign_ins.caller_of(await begin())
        assert await sign_ins.caller_of(await begin())
        assert await follow_until_it_ends(first) == [b""]
        assert await sign_ins.caller_of(oldest) is None
        assert not second.signed_out.is_cancelled


async def test_a_sign_in_outlasts_a_restart_with_what_its_key_may_then_do(tmp_path):
    async with yukta.open_engine(tmp_path) as engine:
        token = await sign_ins_on(engine, "ADMIN")[1]()
    assert not any(token[2:].encode() in file.read_bytes() for file in tmp_path.glob("yukta.db*"))
    async with yukta.open_engine(tmp_path) as engine:
        demoted, withdrawn = sign_ins_on(engine, "VIEWER")[0], sign_ins_on(engine, key="new")[0]
        assert (await demoted.caller_of(token)).role is Role.VIEWER
        assert await demoted.caller_of(f"0.{'x' * 43}") is None
        assert await withdrawn.caller_of(token) is None
