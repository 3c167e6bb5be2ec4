import pytest

from yukta.expressions import Secrets, load_credentials
from yukta.model import BadInput


@pytest.fixture
def credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("saved", [b"dummy-1", b"dummy-1\n", b"\xef\xbb\xbfdummy-1\r\n"])
def test_a_credential_is_read_at_start_up_and_beats_the_variable(credentials, monkeypatch, saved):
    monkeypatch.setenv("YUKTA_SECRET_MAIL_KEY", "dummy-2")
    (file := credentials / "YUKTA_SECRET_mail-key").write_bytes(saved)
    load_credentials()
    file.unlink()
    secrets = Secrets()
    assert secrets.reveal("mail-key") == "dummy-1"
    assert secrets.mask_text("dummy-1") == "******"


def test_the_servers_own_credentials_are_not_secrets_of_workflows(credentials):
    (credentials / "yukta.toml").write_text("api-key = 'dummy'")
    with pytest.raises(BadInput, match="is not set"):
        Secrets().reveal("yukta.toml")


def test_a_credential_that_is_not_text_is_named_at_start_up(credentials):
    (credentials / "YUKTA_SECRET_BLOB").write_bytes(b"\xff")
    with pytest.raises(BadInput, match="YUKTA_SECRET_BLOB is not UTF-8"):
        load_credentials()
