"""What would never end, or never fit, is cut off."""

import gzip
import resource
import subprocess
from functools import partial

import pytest

from tests.limits.conftest import MOST_MEMORY, MOST_SECONDS
from tests.limits.rig import endless_answer
from tests.support.command_line import YUKTA
from tests.support.workflows import chain, node, session

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"
ZEROS = gzip.compress(bytes(2**23))
MANY = {"xs": list(range(2000)), "text": "x" * 100_000}


@pytest.mark.parametrize(
    ("head", "piece", "pause", "cause"),
    [
        (OK + b"\r\n", bytes(65536), 0, "maxBytes"),
        (CHUNKED, b"10000\r\n" + bytes(65536) + b"\r\n", 0, "maxBytes"),
        (OK + b"content-encoding: gzip\r\n\r\n", ZEROS, 0, "maxBytes"),
        (OK, b"x-more: headers\r\n" * 1000, 0, "too long"),
        (b"", b"HTTP/1.1 102 Processing\r\n\r\n" * 100, 0, "timeout"),
        (CHUNKED, b"1\r\nx\r\n", 0.05, "timeout"),
    ],
    ids=["plain", "chunked", "compressed", "headers", "interim", "trickle"],
)
def test_an_endless_response_fails_its_call(arena, head, piece, pause, cause):
    timeout = 0.4 if cause == "timeout" else 30
    with endless_answer(head, piece, pause) as url:
        assert cause in arena.error_of(node("x", "HTTP_REQUEST", url=url, timeout=timeout))


@pytest.mark.parametrize("script", ["exec yes", "exec cat /dev/zero", "exec yes >&2"])
def test_a_program_that_never_stops_writing_is_cut_and_then_ended(arena, script):
    options = {"timeout": 0.5, "failureMode": "CONTINUE", "maxOutputBytes": 100_000}
    flood = node("x", "PROCESS_EXECUTOR", command=["sh", "-c", script], **options)
    [result] = arena.run(flood)["results"]
    assert (result["timedOut"], result["outputTruncated"]) == (True, True)
    assert len(result["stdout"]) <= 100_000


@pytest.mark.parametrize(
    ("mode", "mapping", "cause"),
    [
        ("PROJECTION", {"a": "payload.xs.![#root.payload.xs.![#root.payload]]"}, "too large"),
        ("TEMPLATE", "{{#each payload.xs}}{{@root.payload.text}}{{/each}}", "32,000,000"),
        ("SCRIPT", "for (;;);", "timeout-ms"),
        ("SCRIPT", "const all = []; for (;;) all.push('x'.repeat(1e7) + all.length)", "memory"),
    ],
    ids=["expression", "template", "endless script", "greedy script"],
)
def test_a_mapping_that_explodes_fails_its_message(arena, mode, mapping, cause):
    assert cause in arena.error_of(node("x", "MAPPER", mode=mode, mapping=mapping), payload=MANY)


def test_the_fields_of_a_template_share_one_limit(arena):
    large = "{{#each payload.xs}}" + "x" * 10_000 + "{{/each}}"
    mapper = node("x", "MAPPER", mode="TEMPLATE", mapping={f"f{n}": large for n in range(60)})
    assert "32,000,000" in arena.error_of(mapper, payload=MANY)


def test_the_placeholders_of_an_option_share_one_limit(arena):
    copies = {"copies": ["-${payload.text}"] * 20_000}
    child = node("x", "SUB_WORKFLOW", workflowId="other", payload=copies)
    assert "32,000,000" in arena.error_of(child, payload=MANY)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"mapping": {f"f{n}": "payload.a" for n in range(4000)}}, "too much for one node"),
        ({"mapping": {}} | {f"mapping{n}": 1 for n in range(2000)}, "unknown key"),
    ],
    ids=["fields", "unknown keys"],
)
def test_a_node_with_a_huge_config_is_refused_briefly(arena, config, cause):
    document = session(chain(node("x", "MAPPER", mode="PROJECTION", **config)))
    answer = arena.server.client.post("/api/sessions", json=document).text
    assert cause in answer
    assert len(answer) < 100_000


def _bomb():
    levels = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(30))
    return "\n".join(["a0: &a0 x", *levels])


@pytest.mark.parametrize(
    ("text", "cause"),
    [(_bomb(), "aliases expand to too much"), ("[" * 1_000_000, "nested more than 64")],
    ids=["aliases", "brackets"],
)
def test_a_hostile_yaml_file_is_refused_in_little_time_and_memory(tmp_path, text, cause):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS,) * 2)

    (tmp_path / "flow.yaml").write_text(text)
    run = partial(subprocess.run, capture_output=True, text=True, cwd=tmp_path, preexec_fn=cap)
    ran = run([*YUKTA, "validate", "flow.yaml"])
    assert cause in ran.stdout + ran.stderr
