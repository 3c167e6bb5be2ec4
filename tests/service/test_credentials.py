import attrs
import msgspec
import pytest

import yukta
from tests.support.workflows import node, session
from yukta.graph import Registry
from yukta.model import Session
from yukta.service._credentials import masked_session, unmasked


@attrs.frozen
class Login:
    pin: int = yukta.option(secret=True)


@attrs.frozen
class Options:
    word: str = yukta.option("", secret=True)
    logins: list[Login] | None = None


REGISTRY = Registry([yukta.processor("CALL", options=Options)(lambda *_: None)])


def document(config, node_id="n", node_type="CALL"):
    return session(
        {"workflowId": "main", "nodes": [node(node_id, node_type, **config)], "edges": []}
    )


def read(config, **choices):
    stored = msgspec.convert(document(config, **choices), Session)
    return stored, masked_session(stored, REGISTRY).workflows["main"].nodes[0].config


@pytest.mark.parametrize(
    ("config", "shown"),
    [
        ({"word": "hush"}, {"word": "******"}),
        ({"word": "${env.HOME:-hush}"}, {"word": "******"}),
        ({"logins": [{"pin": 1234}]}, {"logins": [{"pin": "******"}]}),
        (
            {"headers": {"X-Api-Key": "hush", "Accept": "a"}},
            {"headers": {"X-Api-Key": "******", "Accept": "a"}},
        ),
        ({"url": "https://me:hush@a.test/x@y"}, {"url": "https://me:******@a.test/x@y"}),
        (
            {"url": "jdbc:postgresql://a.test/db?user=me&password=hush&key=k#top"},
            {"url": "jdbc:postgresql://a.test/db?user=me&password=******&key=******#top"},
        ),
        ({"do": "CALL", "with": {"word": "hush"}}, {"do": "CALL", "with": {"word": "******"}}),
    ],
)
def test_a_literal_credential_is_masked_and_its_mask_keeps_it(config, shown):
    stored, seen = read(config)
    assert seen == shown
    assert unmasked(document(shown), stored, REGISTRY) == document(config)


@pytest.mark.parametrize(
    "config",
    [
        {"word": "decrypted:word"},
        {"headers": {"Authorization": "Bearer ${decrypted:t}", "Idempotency-Key": "order-1"}},
        {"url": "https://me:${decrypted:p}@a.test:8443/"},
        {"url": "https://a.test/?page=2&api_key=${decrypted:k}", "text": "Lost?token=yes"},
        {"mapping": {"password": "payload.password", "stars": "******"}},
    ],
)
def test_references_and_plain_options_come_back_as_written(config):
    assert read(config)[1] == config
    assert unmasked(document(config), None, REGISTRY) == document(config)


def test_the_options_of_a_type_that_is_not_loaded_are_judged_by_name():
    assert read({"apiKey": "hush", "n": 1}, node_type="GONE")[1] == {"apiKey": "******", "n": 1}


def test_a_new_value_replaces_the_stored_one():
    stored, _ = read({"word": "old"})
    assert unmasked(document({"word": "new"}), stored, REGISTRY) == document({"word": "new"})


def test_a_mask_that_stands_for_nothing_is_refused():
    stored, shown = read({"word": "hush"})
    with pytest.raises(yukta.Invalid, match=r"nodes\[0\].config.word"):
        unmasked(document(shown, "renamed"), stored, REGISTRY)
