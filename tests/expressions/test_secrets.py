import html
import json
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import pytest

from tests.expressions.support import message, scope
from yukta.expressions import MissingValue, Secrets, Text
from yukta.model import BadInput

DUMMY = "dummy p/a+s&s\"w'o\\r<d>é😀\n~?42"


def remembering(*values):
    secrets = Secrets()
    for value in values:
        secrets.remember(value)
    return secrets


def test_a_secret_is_read_whole_or_embedded_and_then_masked(monkeypatch):
    monkeypatch.setenv("YUKTA_SECRET_MAIL_KEY", "dummy-1")
    secrets = Secrets()
    assert not secrets
    assert Text("decrypted:mail-key").fill(None, scope(secrets)) == "dummy-1"
    assert Text("Bearer ${decrypted:mail.key}").fill(None, scope(secrets)) == "Bearer dummy-1"
    assert secrets
    assert secrets.mask_text("sent dummy-1dummy-1.") == "sent ************."
    assert Secrets().mask_text("dummy-1") == "dummy-1"


def test_an_unset_secret_fails_and_is_not_mistaken_for_an_optional_value():
    with pytest.raises(BadInput, match="YUKTA_SECRET_NOT_SET") as caught:
        Text("decrypted:not-set").fill(message(), scope())
    assert not isinstance(caught.value, MissingValue)


def test_a_failed_conversion_does_not_show_the_secret(monkeypatch):
    monkeypatch.setenv("YUKTA_SECRET_PIN", "dummy")
    with pytest.raises(BadInput) as caught:
        Text("${decrypted:pin:int}").fill(None, scope())
    assert "dummy" not in str(caught.value)


ENCODINGS = {
    "plain": lambda text: text,
    "percent": lambda text: quote(text, safe=""),
    "percent, in part": lambda text: quote(text, safe="/&+'"),
    "percent, lower case": lambda text: quote(text).lower(),
    "percent, twice": lambda text: quote(quote(text)),
    "form": quote_plus,
    "JSON": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "JSON, ASCII": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "JSON, twice": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "repr": lambda text: repr(text)[1:-1],
    "repr, ASCII": lambda text: ascii(text)[1:-1],
    "repr of bytes": lambda text: repr(text.encode())[2:-1],
    "HTML": html.escape,
    "HTML, numeric": lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    "base64": lambda text: b64encode(text.encode()).decode(),
    "base64 for URLs": lambda text: urlsafe_b64encode(text.encode()).decode(),
    "base64, percent": lambda text: quote(b64encode(text.encode()), safe=""),
}


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_a_secret_is_masked_however_it_is_encoded(encode):
    assert remembering(DUMMY).mask({"echo": f"é({encode(DUMMY)})"}) == {"echo": "é(******)"}


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_password_is_masked_inside_a_basic_header(user):
    masked = remembering(DUMMY).mask_text(b64encode(f"{user}:{DUMMY}".encode()).decode())
    assert "******" in masked
    assert len(masked.replace("******", "").rstrip("=")) <= 7


def test_masking_reaches_keys_and_numbers_and_changes_nothing_in_place():
    value = {"731904": [{"pin": 731904, "ok": True, "n": 1}, None]}
    assert remembering("731904").mask(value) == {
        "******": [{"pin": "******", "ok": True, "n": 1}, None]
    }
    assert value == {"731904": [{"pin": 731904, "ok": True, "n": 1}, None]}


def test_secrets_that_overlap_leave_nothing_of_each_other():
    assert remembering("abc-def", "def-ghi", "c-d").mask_text("<abc-def-ghi>") == "<******>"


def test_a_key_file_is_masked_line_by_line_and_without_its_last_newline():
    secrets = remembering("first-dummy-line-0001\nsecond-dummy-line-002\n", "dummy\n")
    assert secrets.mask(["> second-dummy-line-002", "dummy"]) == ["> ******", "******"]


def test_a_secret_with_no_letters_is_masked():
    assert remembering("!@#$%").mask(["a!@#$%b"]) == ["a******b"]


def test_an_empty_value_masks_nothing():
    assert not remembering("")


def test_text_that_is_not_unicode_is_still_masked():
    assert remembering("dummy").mask(["\udcff dummy"]) == ["\udcff ******"]
