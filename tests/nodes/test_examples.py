"""The files in contrib/examples, as they are."""

import os
import runpy
import threading
from pathlib import Path

import pytest

import yukta
from yukta.graph import parse_document

EXAMPLES = Path(__file__).parents[2] / "contrib" / "examples"
PACKAGE_LOG = Path("/var/log/dpkg.log")


async def run_example(name, payload):
    session = parse_document((EXAMPLES / name).read_bytes(), name)
    [workflow_id] = session["workflows"]
    async with yukta.open_engine(None) as engine:
        await engine.apply(session)
        return await (await engine.start(session["sessionId"], workflow_id, payload)).wait()


@pytest.fixture
def package_changes():
    lines = PACKAGE_LOG.read_text().splitlines() if PACKAGE_LOG.exists() else []
    changes = [
        {"date": words[0], "action": words[2], "package": words[3], "version": words[5]}
        for words in map(str.split, lines)
        if words[2:3] in (["install"], ["upgrade"])
    ]
    if not changes:
        report = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        report(f"{PACKAGE_LOG} records no installed package on this machine")
    return changes


async def test_the_greeting_greets():
    outcome = await run_example("greeting.json", {"name": "Ada"})
    assert outcome.results == [{"greeting": "Hello, Ada"}]


async def test_the_package_log_is_posted_whole_in_batches_of_50(mock, package_changes):
    outcome = await run_example("package-log.yaml", {"url": mock.url()})
    expected = [package_changes[first : first + 50] for first in range(0, len(package_changes), 50)]
    posted = [request.json["packages"] for request in mock.requests]
    assert sorted(posted, key=str) == sorted(expected, key=str)
    assert outcome.results == [{"status": 200, "answer": {"ok": True}}] * len(expected)


async def test_the_receiver_counts_what_the_package_example_posts(package_changes):
    receiver = runpy.run_path(EXAMPLES / "receiver.py")
    with receiver["Server"](("127.0.0.1", 0), receiver["Receiver"]) as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/"
            outcome = await run_example("package-log.yaml", {"url": url})
        finally:
            server.shutdown()
    assert sum(result["answer"]["received"] for result in outcome.results) == len(package_changes)
