import pytest

import yukta
from yukta import service
from yukta.service import Caller, Keyring, Role, Unidentified, hash_key, new_key
from yukta.settings import load_settings


def keyring(settings, **choices):
    return Keyring(load_settings(settings, environ={}), **choices)


def test_a_hashed_key_is_opened_by_the_key_and_not_by_its_hash():
    key = new_key()
    keys = keyring({"api-key": hash_key(key)})
    assert keys.identify(key.encode()) == Caller(Role.ADMIN)
    with pytest.raises(Unidentified):
        keys.identify(hash_key(key).encode())


def test_two_keys_of_one_name_work_at_once():
    keys = keyring({"api-keys": [{"name": "ci", "key": "old"}, {"name": "ci", "key": "new"}]})
    assert keys.identify(b"old") == keys.identify(b"new") == Caller(Role.VIEWER, actor="key:ci")


def test_an_empty_list_of_sessions_reaches_none():
    assert not keyring({"api-keys": [{"key": "k", "sessions": []}]}).identify(b"k").reaches("any")


def test_a_rest_key_closes_mcp_too():
    with pytest.raises(Unidentified):
        keyring({"api-key": "k"}, over_mcp=True).identify(None)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"api-key": "k", "api-keys": [{"key": hash_key("k")}]}, "same as another"),
        ({"api-key": "sha256:abc"}, "64 hex digits"),
        ({"api-keys": [{"name": "keyless"}]}, "is required"),
        ({"server.certfile": "alone.pem"}, "both certfile and keyfile"),
    ],
)
def test_unclear_access_settings_are_refused(settings, words):
    with pytest.raises(yukta.Invalid, match=words):
        keyring(settings)


def test_printing_the_settings_shows_no_key():
    given = {"api-key": "hush", "mcp.api-key": "hush", "api-keys": [{"key": "hush"}]}
    assert "hush" not in repr(load_settings(given, environ={}))


@pytest.mark.parametrize("operation", [service.roll_back, service.note_version])
def test_an_operator_may_change_versions_over_mcp_only(operation):
    operation.admit(Caller(Role.OPERATOR, over_mcp=True))
    with pytest.raises(yukta.Forbidden):
        operation.admit(Caller(Role.OPERATOR))
