"""What a call in doubt says of where it went."""

import pytest

import yukta
from tests.support.workflows import chain, node, run
from yukta.nodes.http import http_request
from yukta.nodes.terminals import notify_terminal


@pytest.mark.parametrize(
    ("node_type", "config", "target"),
    [
        (
            http_request,
            {"method": "${payload.how}", "url": "https://u:p@w@pay.test:8/c/${payload.id}?k=s#t"},
            "PUT https://pay.test:8/c/7",
        ),
        (notify_terminal, {"url": "https://chat.test/services/T0/key"}, "POST https://chat.test"),
    ],
)
async def test_a_target_names_the_call_and_no_credential(node_type, config, target):
    probe = yukta.processor("TARGET", options=node_type.options, effect="none")(node_type.target)
    outcome = await run(
        chain(node("probe", probe, **config)), {"how": "put", "id": 7}, plugins=[probe]
    )
    assert outcome.results == [target]
