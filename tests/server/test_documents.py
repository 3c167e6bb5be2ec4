"""The OpenAPI document and the schema of a session file, held against the server."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from tests.server.rig import Room
from tests.support.programs import lacking
from tests.support.server import ROOT, Server
from tests.support.workflows import chain, node, session
from yukta.graph import as_session_document, parse_document

# In an environment of its own, since it needs an older jsonschema-rs than Yukta does.
SCHEMATHESIS = [sys.executable, "-m", "uv", "tool", "run", "--quiet", "schemathesis@4.32.5"]
CONFORMING = ["status_code", "content_type", "response_headers", "response_schema"]
CHECKS = ",".join(["not_a_server_error", *(f"{part}_conformance" for part in CONFORMING)])


@pytest.fixture(scope="module")
def schema(server):
    return jsonschema_rs.validator_for(server.client.get("/schema/session.json").json())


@pytest.mark.parametrize("name", ["greeting.json", "package-log.yaml"])
def test_the_schema_accepts_the_examples(schema, name):
    document = parse_document((ROOT / "contrib/examples" / name).read_bytes(), name)
    schema.validate(as_session_document(document, "example"))


@pytest.mark.parametrize(
    "config",
    [{}, {"delayMs": "soon"}, {"delayMs": 1, "typo": 1}, {"delayMs": 1, "engine": {"x": 1}}],
)
def test_the_schema_knows_each_types_options(schema, config):
    assert schema.is_valid(
        session(chain(node("d", "DELAY", delayMs=1, engine={"onError": "FAIL"})))
    )
    assert not schema.is_valid(session(chain(node("d", "DELAY", **config))))


def fuzz(folder, examples, *options):
    """Generated requests, most of them about things that exist."""
    with Server(folder, "--http.allowed-hosts=127.0.0.1") as server:
        room = Room(server, "s")
        room.waiting(1)  # So that the session cannot be deleted.
        known = {
            "sessionId": "s",
            "workflowId": "main",
            "executionId": room.run(chain()),
            "nodeId": "out",
        }
        Path(folder, "schemathesis.toml").write_text(
            "".join(
                f"[dictionaries.{name}]\nvalues = [{json.dumps(value)}]\n"
                for name, value in known.items()
            )
            + "[parameters]\n"
            + "".join(
                f'"path.{name}" = {{ dictionary = "{name}", probability = 0.8 }}\n'
                for name in known
            )
        )
        command = [*SCHEMATHESIS, "run", f"{server.url}/v3/api-docs"]
        chosen = [
            f"--checks={CHECKS}",
            f"--max-examples={examples}",
            "--seed=1",
            "--exclude-path=/api/events/stream",
        ]
        done = subprocess.run(
            [*command, *chosen, *options], cwd=folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Traceback" not in server.output
        return done.stdout


def test_no_generated_request_gets_a_fault_or_an_undocumented_answer(tmp_path):
    if subprocess.run([*SCHEMATHESIS, "--version"], capture_output=True).returncode:
        lacking("Schemathesis cannot be installed")
    assert re.search(r"(\d{3,}) generated, \1 passed", fuzz(tmp_path, 4, "--phases=fuzzing"))
