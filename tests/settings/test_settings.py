import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import attrs
import pytest

from yukta.model import Invalid
from yukta.settings import Settings, load_settings
from yukta.settings._keys import INDEX, keys_of
from yukta.settings._load import Loader, entries, variables
from yukta.settings._values import Duration

MANUAL = Path(__file__).parents[2] / "docs" / "settings.md"


def load(overrides={}, **environ):  # noqa: B006
    return load_settings(overrides, environ=environ)


def problems(*arguments, **keywords):
    with pytest.raises(Invalid) as caught:
        load_settings(*arguments, **{"environ": {}, **keywords})
    return {problem.path: problem.message for problem in caught.value.problems}


@pytest.fixture(autouse=True)
def outside_systemd(monkeypatch):
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "yukta.toml"


def test_nothing_given_means_the_defaults():
    assert load() == Settings()
    assert hash(load()) == hash(Settings())


def test_flags_beat_the_environment_which_beats_the_file(file):
    file.write_text("[execution]\nmax-concurrent=1\nqueue-capacity=1\nmax-concurrent-per-session=1")
    environ = {"YUKTA_EXECUTION_MAX_CONCURRENT": "2", "YUKTA_EXECUTION_QUEUE_CAPACITY": "2"}
    loaded = load_settings({"execution.max-concurrent": 3}, config_file=file, environ=environ)
    limits = loaded.execution
    assert (limits.max_concurrent, limits.queue_capacity) == (3, 2)
    assert limits.max_concurrent_per_session == 1


def test_the_prefix_is_optional_in_flags_and_files(file):
    file.write_text("[yukta.server]\nport = 1")
    assert load_settings(config_file=file, environ={}) == load({"server.port": "1"})
    assert load({"yukta.server.port": 1}).server.port == 1


def test_an_override_of_none_is_not_given():
    assert load({"server.port": None}, YUKTA_SERVER_PORT="9").server.port == 9


@pytest.mark.parametrize(
    ("text", "seconds"), [("250ms", 0.25), ("45s", 45), ("1.5m", 90), ("2H", 7200), (0, 0)]
)
def test_durations_become_seconds(text, seconds):
    assert load({"stop.drain-timeout": text}).stop.drain_timeout == seconds


@pytest.mark.parametrize(("text", "size"), [(512, 512), ("2KB", 2048), ("1.5 MiB", 1_572_864)])
def test_sizes_become_bytes(text, size):
    assert load({"limits.max-body": text}).limits.max_body == size


def test_auto_becomes_the_number_of_usable_cores(monkeypatch):
    monkeypatch.setattr("yukta.settings._values.usable_cores", lambda: 6)
    assert load({"server.processes": "auto"}).server.processes == 6


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("stop.drain-timeout", 30),
        ("stop.drain-timeout", "-1s"),
        ("limits.max-body", "1 parsec"),
        ("limits.max-body", 0),
        ("server.processes", 0),
        ("server.processes", "all"),
        ("server.port", 65_536),
        ("server.port", True),
        ("server.address", ""),
        ("execution.max-concurrent", -1),
        ("execution.on-limit", "WAIT"),
        ("allowed-hosts", 3),
        ("data-dir", ["a"]),
        ("server", 1),
    ],
)
def test_a_bad_value_is_refused_by_name(key, value):
    assert list(problems({key: value})) == [key]


def test_lists_are_comma_separated_or_arrays():
    assert load(YUKTA_ALLOWED_HOSTS="a, b,").allowed_hosts == ("a", "b")
    assert load({"allowed-hosts": ["a", "b"]}).allowed_hosts == ("a", "b")
    assert load({"allowed-hosts": []}, YUKTA_ALLOWED_HOSTS="a").allowed_hosts == ()


def test_a_list_given_both_whole_and_by_index_is_refused():
    assert (
        "also set" in problems({"allowed-hosts[0]": "a", "allowed-hosts": "b"})["allowed-hosts[0]"]
    )


def test_choices_ignore_case():
    assert load(YUKTA_EXECUTION_ON_LIMIT="reject").execution.on_limit == "REJECT"


def test_workflow_variables_keep_their_names(file):
    file.write_text('[var]\ndb.Port = 5\nempty = ""')
    loaded = load_settings({"yukta.var.my_region": "eu"}, config_file=file, environ={})
    assert loaded.var == {"db.Port": "5", "empty": "", "my_region": "eu"}


def test_every_mistake_is_named_as_it_was_written(file):
    file.write_text("[server]\nprot = 1")
    found = problems({"server.port": "x"}, config_file=file, environ={"YUKTA_DATADIR": "d"})
    assert "did you mean 'yukta.server.port'?" in found["server.prot"]
    assert str(file) in found["server.prot"]
    assert "did you mean 'YUKTA_DATA_DIR'?" in found["YUKTA_DATADIR"]
    assert "whole number" in found["server.port"]


def test_variables_with_other_uses_are_not_settings():
    names = [
        "SECRET_A",
        "VAR_B",
        "SERVER_URL",
        "TOKEN",
        "PAYLOAD",
        "MESSAGE_ID",
        "ATTEMPT",
        "METADATA_K",
    ]
    assert load(**{f"YUKTA_{name}": "x" for name in names}) == Settings()


def test_a_database_url_selects_postgres_and_is_never_shown():
    loaded = load(YUKTA_DATABASE_URL="postgresql://ada:hunter2@db/yukta")
    assert loaded.session.store_type == "postgres"
    assert "hunter2" not in repr(loaded)
    assert load(YUKTA_DATABASE_URL="").session.store_type == "file"


def test_postgres_needs_a_database_url():
    assert list(problems({"session.store-type": "postgres"})) == ["yukta.database-url"]


def test_under_systemd_the_data_goes_in_the_state_directory():
    assert load(STATE_DIRECTORY="/var/lib/yukta:/other").data_dir == Path("/var/lib/yukta")


def test_a_file_saved_on_windows_reads_the_same(file):
    file.write_bytes(b"\xef\xbb\xbf[server]\r\nport = 1\r\n")
    assert load_settings(config_file=file, environ={}).server.port == 1


def test_a_broken_or_missing_file_is_named(file):
    with pytest.raises(Invalid, match=r"yukta\.toml"):
        load_settings(config_file=file)
    file.write_text("\nport = ")
    with pytest.raises(Invalid, match=r"yukta\.toml.*(line 2|end of document)"):
        load_settings(config_file=file)


@attrs.frozen(kw_only=True)
class ApiKey:
    key: str
    role: Literal["VIEWER", "ADMIN"] = "VIEWER"
    sessions: tuple[str, ...] | None = None


@attrs.frozen
class Other:
    api_keys: tuple[ApiKey, ...] = ()
    rate_limit: Mapping[str, int] = {}
    ttl: Duration | None = None
    dry_run: bool = False


def build(*sources):
    loader = Loader(Other)
    for source in sources:
        loader.add(source)
    return loader.build()


def test_lists_of_tables_and_maps_come_from_any_source():
    keys = (ApiKey(key="a", sessions=("s", "t")), ApiKey(key="b"))
    expected = Other(keys, {"open_ai": 5}, 60, True)
    rest = {"rate-limit.open_ai": 5, "ttl": "1m", "dry-run": True}
    tables = {"api-keys": [{"key": "a", "sessions": ["s", "t"]}, {"key": "b"}]}
    flags = {"api-keys[10].key": "b", "api-keys[2].key": "a", "api-keys[2].sessions": "s,t"}
    environ = {
        "YUKTA_API_KEYS_0_KEY": "a",
        "YUKTA_API_KEYS_0_SESSIONS_0": "s",
        "YUKTA_API_KEYS_0_SESSIONS_1": "t",
        "YUKTA_API_KEYS_1_KEY": "b",
        "YUKTA_RATE_LIMIT_OPEN_AI": "5",
        "YUKTA_TTL": "1m",
        "YUKTA_DRY_RUN": "TRUE",
    }
    assert build(entries(tables | rest)) == expected
    assert build(entries(flags | rest)) == expected
    assert build(variables(environ)) == expected


def test_a_stronger_source_replaces_a_list_whole():
    weaker = entries({"api-keys": [{"key": "a", "role": "ADMIN"}, {"key": "b"}]})
    assert build(weaker, entries({"api-keys[0].key": "c"})).api_keys == (ApiKey(key="c"),)


def test_a_missing_required_setting_is_named():
    with pytest.raises(Invalid, match=r"yukta\.api-keys\[3\]\.key: is required"):
        build(entries({"api-keys[3].role": "admin"}))


def test_the_manual_lists_every_setting_with_its_default_and_meaning():
    rows = re.findall(r"^\| `(\S+)` \| (?:`(.+?)`|-) \| (.+) \|$", MANUAL.read_text(), re.MULTILINE)
    keys = [key for key in keys_of(Settings) if key.parts[-1] != INDEX]
    assert [(name, doc) for name, _, doc in rows] == [
        (str(key), key.field.metadata["doc"]) for key in keys
    ]
    assert (
        load({name: default for name, default, _ in rows if default and INDEX not in name})
        == Settings()
    )
    for key, (_, default, _) in zip(keys, rows, strict=True):
        unset = not key.field.default or key.field.default is attrs.NOTHING
        assert default or unset or isinstance(key.field.default, attrs.Factory)
