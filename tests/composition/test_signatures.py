"""The published test vectors.

GitHub's is from "Validating webhook deliveries" at docs.github.com. Those of Standard Webhooks are
from github.com/standard-webhooks/standard-webhooks, libraries/python/tests/test_webhooks.py.
"""

import pytest

from yukta.service._signatures import SCHEMES

GITHUB = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
KEY, SENT = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", 1614265330
BODY, STANDARD = b'{"test": 2432232314}', "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def github(signature=GITHUB, body=b"Hello, World!", secret="It's a Secret to Everybody"):
    return SCHEMES["github"].is_genuine(secret, {"x-hub-signature-256": signature}, body, 0)


def standard(secret=KEY, body=BODY, time=SENT, **changed):
    fields = {"id": "msg_p5jXN8AQM9LWM0D4loKWxJek", "timestamp": str(SENT), "signature": STANDARD}
    headers = {f"webhook-{name}": value for name, value in (fields | changed).items()}
    return SCHEMES["standard"].is_genuine(secret, headers, body, time)


def test_githubs_vector_is_genuine_and_no_variation_of_it_is():
    assert github()
    assert not any([github(body=b"Hello, World! "), github(secret="another")])
    assert not any(map(github, ["", GITHUB[7:], GITHUB[:-1], GITHUB + "0", "sha256=\xe9"]))


def test_the_standard_vectors_are_genuine_and_no_variation_of_them_is():
    binary = "v1,sEcZ042G8Crqgxbybb3y0eDxQR3TcfYsk11I1XULhSI="
    assert all([standard(), standard(KEY[6:]), standard(body=bytes(range(256)), signature=binary)])
    assert not any([standard(body=b"{}"), standard(id="other"), standard(KEY[:-1] + "A")])
    assert not any(standard(timestamp=text) for text in ("", "soon", str(SENT + 1), "9" * 5000))
    assert not any(standard(signature=text) for text in ("", STANDARD[3:], "v2" + STANDARD[2:]))


def test_one_good_signature_among_several_is_enough():
    assert standard(signature=f"v1,AAAA v1a,BBBB {STANDARD} v1,CCCC")


def test_a_timestamp_may_be_five_minutes_off_either_way():
    verdicts = [standard(time=SENT + off) for off in (-301, -300, 300, 301)]
    assert verdicts == [False, True, True, False]


@pytest.mark.parametrize("secret", ["whsec_", "not base64!"])
def test_a_malformed_standard_secret_verifies_nothing(secret):
    with pytest.raises(ValueError, match=r"empty|base64"):
        standard(secret)


def test_a_token_must_be_whole_and_sent_as_a_bearer():
    sent = ["Bearer abc", "bearer  abc ", "Bearer ab", "Bearer abcd", "Basic abc", "abc", ""]
    verdicts = [SCHEMES["token"].is_genuine("abc", {"authorization": s}, b"", 0) for s in sent]
    assert verdicts == [True, True, False, False, False, False, False]
