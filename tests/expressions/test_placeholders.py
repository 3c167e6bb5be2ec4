import json
import re
import shlex

import pytest

from tests.expressions.support import PAYLOAD, message, scope
from yukta.expressions import Fillable, MissingValue, ParseError, Text
from yukta.model import BadInput
from yukta.settings import VariableSettings


def fill(source, payload=PAYLOAD, metadata=None, **settings):
    return Text(source).fill(message(payload, metadata), scope(**settings))


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("${payload.n}", "7"),
        ("${payload.rows[1].k}/${ payload.w }", "r/2.5"),
        ("${payload.box} ${payload.xs}", '{"id":"B1"} [3,8,5]'),
        ("${metadata.signal.decision}", "ok"),
        ("${start.user.name}", "Ada"),
        ("${context.executionId} ${run.id}", "run-1 run-1"),
        ("${context.sessionId}/${context.workflowId}/${context.nodeId}", "shop/take orders/map"),
        ("${message.id}", message().id),
        ("${sys.file.separator}", "/"),
        ("${payload.n:int}", 7),
        ("${payload.n:DOUBLE}", 7.0),
        ("${payload.n:string}", "7"),
        ("${payload.box:json}", {"id": "B1"}),
        ("n=${payload.n:float}", "n=7.0"),
        ("${payload.gone:-none}", "none"),
        ("${payload.z:-}", ""),
        ("${payload.n:-0}", "7"),
        ("${payload.gone:-http://a:80}", "http://a:80"),
        ("${payload.gone:long:-5}", 5),
        ("${payload.gone:-TRUE:bool}", True),
        ("${payload.gone:json:-[]}", []),
        ("$${payload.n} costs $5 {each}", "${payload.n} costs $5 {each}"),
    ],
)
def test_a_placeholder_is_filled(source, value):
    assert repr(fill(source)) == repr(value)


def test_keys_may_be_the_headers_of_a_file():
    row = {"First Name": "a", "content-type": "b", "Price (USD)": "c"}
    assert (
        fill("${payload.First Name}${payload.content-type}${payload['Price (USD)']}", row) == "abc"
    )


def test_the_longest_metadata_key_wins_and_the_rest_is_a_path():
    metadata = {"signal": {"data": "short", "by": "me"}, "signal.data": [{"k": "long"}]}
    assert fill("${metadata.signal.data[0].k} ${metadata.signal.by}", 1, metadata) == "long me"


@pytest.mark.parametrize(
    "path", ["payload.gone", "payload.z", "payload.n.a", "payload.xs[3]", "metadata.a"]
)
def test_a_missing_value_names_its_placeholder(path):
    with pytest.raises(MissingValue, match=re.escape("${" + path + "}")):
        fill("a ${" + path + "}")


def test_a_trigger_has_a_run_but_no_message():
    assert Text("${start.user.name} ${payload:-none}").fill(None, scope()) == "Ada none"


@pytest.mark.parametrize(
    ("suffix", "value"),
    [
        ("int", "x"),
        ("int", 2.5),
        ("int", True),
        ("double", "nan"),
        ("double", "1e9999"),
        ("bool", 1),
    ],
)
def test_a_value_that_does_not_convert_is_bad_input(suffix, value):
    with pytest.raises(BadInput, match=f"cannot be converted to {suffix}"):
        fill("${payload:" + suffix + "}", value)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("a ${paylod.n}", "at column 3; did you mean 'payload.n'?"),
        ("${context.runId}", "Unknown source"),
        ("${HOME}", "$${ writes a literal"),
        ("${}", "Unknown source"),
        ("${env}", "Unknown source"),
        ("${payload.n + 1}", "no operators"),
        ("${payload.n - 1}", "no operators"),
        ("${payload.s.trim()}", "no operators"),
        ("${payload.n:itn}", "did you mean 'int'?"),
        ("${payload.n:zero}", "a fallback is written :-zero"),
        ("${payload.n:int:-x}", "not of type int"),
        ("${decrypted:a:-x}", "cannot have a fallback"),
        ("${payload.n", "No } closes"),
    ],
)
def test_a_mistake_is_explained_before_any_message_comes(source, advice):
    with pytest.raises(ParseError, match=re.escape(advice)):
        Text(source)


@pytest.mark.parametrize("data", ["${env.HOME}", "decrypted:mail-key", "$${x}"])
def test_inserted_text_is_not_read_again(data):
    assert fill("${payload}", data) == data


def test_only_allowed_variables_can_be_read(monkeypatch):
    monkeypatch.setenv("YUKTA_VAR_REGION", "eu")
    monkeypatch.setenv("STAGE", "test")
    assert fill("${env.YUKTA_VAR_REGION} ${sys.yukta.var.tier}", var={"tier": "a"}) == "eu a"
    assert fill("${env.STAGE}", variables=VariableSettings(allowed=("STAGE",))) == "test"
    for source in ("${env.STAGE:-fallback}", "${sys.java.home}"):
        with pytest.raises(BadInput, match=r"add \S+ to the setting yukta\.variables\.allowed"):
            fill(source)


@pytest.mark.parametrize(
    "path", ["env.YUKTA_VAR_API_KEY", "env.db_password", "sys.yukta.var.token"]
)
def test_a_name_that_suggests_a_credential_is_refused_even_if_allowed(path):
    with pytest.raises(BadInput, match="suggests a credential"):
        fill("${" + path + "}", variables=VariableSettings(allowed=(path[4:],)))


def url(source, payload):
    return Text(source).fill_url(message(payload), scope(var={"api": "http://h/v1"}))


def test_data_in_a_url_is_percent_encoded_unless_it_opens_the_url():
    assert url("http://h/${payload}?q=${payload}", "../a b&#") == (
        "http://h/..%2Fa%20b%26%23?q=..%2Fa%20b%26%23"
    )
    assert url("${payload}/x?from=${payload}", "http://h") == "http://h/x?from=http%3A%2F%2Fh"


def test_the_operators_values_go_into_a_url_as_they_are():
    assert url("x${sys.yukta.var.api}/${payload}", "/") == "xhttp://h/v1/%2F"


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("${payload}/b", ".."),
        ("${payload}", "."),
        ("${payload}${payload}?a", "."),
        ("..${payload}", ""),
    ],
)
def test_data_cannot_climb_the_path_of_a_url(path, data):
    with pytest.raises(BadInput, match="would change the path"):
        url("http://h/a/" + path, data)


def test_dots_that_climb_nothing_are_left_alone():
    assert url("http://h/../a${payload}?p=/${payload}", "..") == "http://h/../a..?p=/.."


@pytest.mark.parametrize("data", ['", "admin": true, "x": "\\\n', "1, 2", {"a": ['"']}])
def test_data_in_json_text_stays_one_value(data):
    text = Text('{"a\\"": "<${payload}>", "b": [${payload}]}')
    inside = data if isinstance(data, str) else json.dumps(data, separators=(",", ":"))
    assert json.loads(text.fill_json_text(message(data), scope())) == {
        'a"': f"<{inside}>",
        "b": [data],
    }


@pytest.mark.parametrize(
    ("source", "data", "body"),
    [
        ("[${payload}]", "7", "[7]"),
        ("${payload}", '{"a": 1}', '{"a": 1}'),
        ("${payload}", "a", '"a"'),
    ],
)
def test_a_string_that_is_json_needs_no_quotes_where_none_are_written(source, data, body):
    assert Text(source).fill_json_text(message(data), scope()) == body


def test_an_escape_is_applied_to_values_only():
    text = Text("echo '-' ${payload}")
    assert text.fill_text(message("a; b"), scope(), shlex.quote) == "echo '-' 'a; b'"


def test_a_shell_keeps_its_own_variables():
    script = Text("${HOME} ${f%.txt} ${#xs[@]} ${message} ${X:-${run.id}}", shell=True)
    assert script.fill(None, scope()) == "${HOME} ${f%.txt} ${#xs[@]} ${message} ${X:-run-1}"
    assert Text("${payload}", shell=True).reads_message
    with pytest.raises(ParseError, match="Unknown source"):
        Text("${paylod.n}", shell=True)


@pytest.mark.parametrize(
    ("source", "constant", "single", "reads"),
    [
        ("", True, False, False),
        ("$${payload}", True, False, False),
        ("decrypted:key", False, True, False),
        ("${start.a}", False, True, True),
        ("${run.id}${metadata.a}", False, False, True),
    ],
)
def test_a_text_says_what_it_depends_on(source, constant, single, reads):
    text = Text(source)
    assert (text.is_constant, text.is_single, text.reads_message) == (constant, single, reads)


def test_a_text_cannot_grow_without_bound():
    with pytest.raises(BadInput, match="grows past"):
        fill("${payload}" * 10_000, "a" * 1_000_000)


def test_placeholders_are_filled_at_any_depth_but_not_in_keys():
    body = Fillable({"${key}": [{"n": "${payload.n:int}"}, "$${x}", None]})
    assert body.fill(message(), scope()) == {"${key}": [{"n": 7}, "${x}", None]}
    assert (body.is_constant, body.reads_message) == (False, True)
    assert Fillable({"a": [1, "b"]}).is_constant


def test_a_mistake_deep_in_a_value_is_located():
    with pytest.raises(ParseError, match=r"^a\[1\]\.b: Unknown source"):
        Fillable({"a": [0, {"b": "${nope}"}]})
