import attrs
import msgspec
import pytest

import yukta
from tests.support.workflows import node, session
from yukta.graph import Registry
from yukta.model import Session
from yukta.service import unmasked
from yukta.service._masking import masked_session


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
        ({"url": "https://hush:@a.test/x@y"}, {"url": "https://******:@a.test/x@y"}),
        ({"url": "https://me:hush@a.test/x@y"}, {"url": "https://me:******@a.test/x@y"}),
        (
            {"url": "jdbc:postgresql://a.test/db?user=me&password=hush&key=k#top"},
            {"url": "jdbc:postgresql://a.test/db?user=me&password=******&key=******#top"},
        ),
        (
            {"body": {"client_secret": "hush", "user": {"password": 12}, "auth": True, "n": 1}},
            {
                "body": {
                    "client_secret": "******",
                    "user": {"password": "******"},
                    "auth": True,
                    "n": 1,
                }
            },
        ),
        ({"body": "id=me&client_secret=hush&n=1"}, {"body": "id=me&client_secret=******&n=1"}),
        ({"body": r'{"password": "hu\"sh", "n": 1}'}, {"body": '{"password": "******", "n": 1}'}),
        (
            {"body": "<a><Password>hush</Password></a>"},
            {"body": "<a><Password>******</Password></a>"},
        ),
        ({"arguments": {"apiKey": "hush"}}, {"arguments": {"apiKey": "******"}}),
        (
            {"command": ["curl", "-H", "Authorization: Bearer hush", "--token=hush"]},
            {"command": ["curl", "-H", "Authorization: ******", "--token=******"]},
        ),
        (
            {"command": ["login", "--token", "hush", "x"]},
            {"command": ["login", "--token", "******", "x"]},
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
        {"body": {"password": "${payload.password}", "text": "Your card ****** 1234"}},
        {"body": '{"token": "${decrypted:t}"}', "command": 'login --token="$TOKEN"'},
        {"mapping": {"password": "payload.password", "stars": "******"}},
    ],
)
def test_references_and_plain_options_come_back_as_written(config):
    assert read(config)[1] == config
    assert unmasked(document(config), None, REGISTRY) == document(config)


@pytest.mark.parametrize(
    "name", ["X-Passcode", "X-Pin", "PIN", "cardPin", "passphrase", "pass_phrase", "pwd", "X-OTP"]
)
def test_a_header_with_the_name_of_a_credential_is_masked(name):
    assert read({"headers": {name: "hush"}})[1] == {"headers": {name: "******"}}


@pytest.mark.parametrize("name", ["X-Spin", "SPIN", "pinned", "pincode", "sort_key"])
def test_a_name_that_only_resembles_one_is_not(name):
    assert read({"headers": {name: "plain"}})[1] == {"headers": {name: "plain"}}


def test_the_options_of_a_type_that_is_not_loaded_are_judged_by_name():
    assert read({"apiKey": "hush", "n": 1}, node_type="GONE")[1] == {"apiKey": "******", "n": 1}


def test_a_new_value_replaces_the_stored_one():
    stored, _ = read({"word": "old"})
    assert unmasked(document({"word": "new"}), stored, REGISTRY) == document({"word": "new"})


def test_a_mask_that_stands_for_nothing_is_refused():
    stored, shown = read({"word": "hush"})
    with pytest.raises(yukta.Invalid, match=r"nodes\[0\].config.word"):
        unmasked(document(shown, "renamed"), stored, REGISTRY)


def save(config, edited):
    return unmasked(document(edited), read(config)[0], REGISTRY)


A, B = "https://a.test/x", "https://b.test/x"
HEADER = {"url": A, "headers": {"Authorization": "Bearer hush"}}
SHOWN = {"url": A, "headers": {"Authorization": "******"}}


@pytest.mark.parametrize(
    ("config", "edited", "reason"),
    [
        (HEADER, {"url": A, "headers": {"X-Custom": "******"}}, "none is stored"),
        (HEADER, {"url": A, "headers": {"X-Token": "******"}}, "none is stored"),
        (HEADER, {"url": A, "headers": {"Authorization": "Bearer ******"}}, "cannot be part"),
        (HEADER, {"url": A, "body": {"note": "******"}}, "none is stored"),
        (HEADER, {**SHOWN, "url": B}, "another host"),
        (HEADER, {**SHOWN, "url": "http://a.test/x"}, "another host"),
        (HEADER, {**SHOWN, "url": "https://a.test:444/x"}, "another host"),
        (HEADER, {**SHOWN, "url": "https://a.test@b.test/x"}, "another host"),
        (HEADER, {**SHOWN, "url": "https://a.test${payload.rest}"}, "another host"),
        (HEADER, {**SHOWN, "headers": {**SHOWN["headers"], "Host": "b.test"}}, "another host"),
        ({"url": f"{A}?key=k"}, {"url": f"{B}?key=******"}, "another host"),
        ({"url": f"{A}?key=k"}, {"url": f"{A}?q=******"}, "none is stored"),
        ({"word": "w", "provider": "a"}, {"word": "******", "provider": "b"}, "another host"),
        ({"word": "w"}, {"word": "******", "baseUrl": B}, "another host"),
        (
            {"word": "w", "url": "postgresql:///db?host=a"},
            {"word": "******", "url": "postgresql:///db?host=b"},
            "another host",
        ),
        (
            {"command": ["curl", A], "env": {"TOKEN": "t"}},
            {"command": ["curl", B], "env": {"TOKEN": "******"}},
            "another host",
        ),
        (
            {"command": ["login", "--token", "t", "--password", "p"]},
            {"command": ["login", "--password", "******", "--token", "******"]},
            "none is stored",
        ),
        ({"body": "password=p"}, {"body": "word=******"}, "none is stored"),
        ({"body": "password=p"}, {"body": "password=******x"}, "cannot be part"),
        ({"body": "token=1&token=2"}, {"body": "token=******"}, "more than one"),
        ({"logins": [{"pin": 1}, {"pin": 2}]}, {"logins": [{"pin": "******"}]}, "none is stored"),
    ],
)
def test_a_mask_is_refused_where_its_value_was_not_saved_for(config, edited, reason):
    with pytest.raises(yukta.Invalid, match=reason):
        save(config, edited)


@pytest.mark.parametrize(
    ("config", "edited", "saved"),
    [
        (HEADER, {**SHOWN, "url": f"{A}/y?n=1"}, {**HEADER, "url": f"{A}/y?n=1"}),
        (
            {"url": "https://me:p@a.test/x?key=k&sig=s"},
            {"url": "https://me:******@a.test/y?sig=******&n=1&key=******"},
            {"url": "https://me:p@a.test/y?sig=s&n=1&key=k"},
        ),
        (
            {"url": "${var.base}/x", "word": "w"},
            {"url": "${var.base}/y", "word": "******"},
            {"url": "${var.base}/y", "word": "w"},
        ),
        ({"body": "password=p"}, {"body": "n=1&password=******"}, {"body": "n=1&password=p"}),
    ],
)
def test_a_mask_keeps_its_value_through_an_edit_beside_it(config, edited, saved):
    assert save(config, edited) == document(saved)
