import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program
from tests.support.server import PATIENCE, Server

# Chromium would otherwise call its maker's servers.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("web"), {"YUKTA_WORKERS_TOKEN": "token-for-the-workers"}
    with Server(folder, env=env, plugins=["tests.server.plugins"]) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    executable = program("chromium-browser", "google-chrome", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FLAGS)


@pytest.fixture
def page(browser, server):
    """The test fails if a script throws, or if the content security policy blocks anything."""
    with browser.new_context(base_url=server.url, reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE * 1000)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []
