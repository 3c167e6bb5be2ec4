"""Built-in nodes warn where one way of inserting a value is written in place of the other."""

import pytest

import yukta
from tests.support.workflows import chain, node, session


@pytest.mark.parametrize(
    ("node_type", "config", "advice"),
    [
        ("HTTP_REQUEST", {"url": "https://shop.example/{{payload.id}}"}, "${payload.id}"),
        ("PROCESS_EXECUTOR", {"command": ["echo", "{{payload.id}}", "{{.Id}}"]}, "${payload.id}"),
        ("MAPPER", {"mode": "TEMPLATE", "mapping": "${payload.id} {{id}}"}, "{{payload.id}}"),
    ],
)
async def test_the_warning_shows_what_to_write(node_type, config, advice):
    async with yukta.open_engine(None) as engine:
        applied = await engine.apply(session(chain(node("n", node_type, **config))))
    [warning] = applied.warnings
    assert warning.endswith(f"write {advice}")
