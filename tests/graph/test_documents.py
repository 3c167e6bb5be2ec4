import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yukta.graph import Document, as_session_document, parse_document
from yukta.model import Invalid

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


def yaml(text):
    return parse_document(text.encode(), "flow.yaml")


def refusal(data, source):
    with pytest.raises(Invalid) as caught:
        parse_document(data if isinstance(data, bytes) else data.encode(), source)
    return str(caught.value)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(JSON_VALUES, st.booleans())
def test_json_reads_back_as_it_was_written(value, ensure_ascii):
    text = json.dumps(value, indent="\t", ensure_ascii=ensure_ascii)
    assert repr(parse_document(text.encode(), "body")) == repr(value)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.text("{}[]:,-?&*!|>'\"#%<\\ \n\ta1", max_size=16), st.sampled_from(["a.json", "a.yml"]))
def test_any_text_is_read_or_refused_with_a_place(text, source):
    try:
        json.dumps(parse_document(text.encode(), source), allow_nan=False)
    except Invalid as error:
        place = error.problems[0].path
    else:
        return
    assert place.startswith(f"{source}:")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[
            (word, word)
            for word in ["no", "on", "Y", "2027-01-31", "1:30", "1_000", "0b1", "1.2.3", "="]
        ],
        ("0", 0),
        ("-0.0", -0.0),
        (".5", 0.5),
        ("19.90", 19.9),
        ("1e+3", 1000.0),
        ("1.5e3", 1500.0),
        ("1234567890123456.78", Decimal("1234567890123456.78")),
        ("1e-400", Decimal("1e-400")),
        ("'01234'", "01234"),
        ("True", True),
        ("", None),
        ("'1'", "1"),
        ("!!str 1", "1"),
        ("|\n  1\n", "1\n"),
        ("9" * 40, int("9" * 40)),
    ],
)
def test_yaml_scalars_follow_the_core_schema(text, value):
    assert repr(yaml(f"key: {text}")) == repr({"key": value})


@pytest.mark.parametrize(
    "word", ["01234", "-007", "01.02", "+64211234567", "0x1F", "0o17", "1e3", "1234e56"]
)
def test_a_yaml_number_that_may_be_meant_as_text_is_refused_wherever_it_stands(word):
    with pytest.raises(Invalid) as raised:
        yaml(f"zip: {word}\nmore: [{word}]")
    assert [problem.path for problem in raised.value.problems] == ["flow.yaml:1:6", "flow.yaml:2:8"]
    assert all("put it in quotes" in problem.message for problem in raised.value.problems)


def test_json_has_no_bare_text_to_mistake_a_number_for():
    assert parse_document(b"[1e3]", "f.json") == [1000.0]


def test_yaml_keys_are_the_text_that_was_written():
    assert list(yaml("7: a\ntrue: b\nnull: c\n1.50: d")) == ["7", "true", "null", "1.50"]


def test_aliases_are_copies_and_merges_yield_to_own_keys():
    read = yaml("a: &a {x: [1], y: 1}\nb: *a\nc: {y: 2, <<: [*a, {x: 0, z: 3}]}")
    assert read["b"] == read["a"]
    assert read["b"]["x"] is not read["a"]["x"]
    assert read["c"] == {"x": [1], "y": 2, "z": 3}


@pytest.mark.parametrize(
    ("text", "source"), [('{\n"a": "x\\ny\\n"\n}', "a.json"), ("a: |\n  x\n  y\n", "A.YML")]
)
def test_a_file_saved_on_windows_reads_the_same(text, source):
    assert parse_document(text.replace("\n", "\r\n").encode("utf-8-sig"), source) == {"a": "x\ny\n"}


@pytest.mark.parametrize(
    ("data", "source", "said"),
    [
        ('{\n "a": 1 "b": 2}', "f.json", "f.json:2:9: not valid JSON"),
        ("a: 1", "body", "body:1:1: not valid JSON"),
        ('{"a": 1,\n "\\u0061": 2}', "f.json", "f.json:2:2: 'a' is given twice"),
        ("// note\n{}", "f.json", "comments are not allowed"),
        ("[1,\n]", "f.json", "comma"),
        ("[NaN]", "f.json", "f.json:1:2: 'NaN' is not a finite number"),
        ("[1e9999]", "f.json", "too many digits"),
        ("9" * 5000, "f.json", "too many digits"),
        (" \n", "f.json", "empty"),
        (b'{\n"caf\xe9": 1}', "f.json", "f.json:2:5: not UTF-8"),
        ("{}".encode("utf-16"), "f.json", "not UTF-8"),
        ("a: [1\nb: 2", "f.yaml", "f.yaml:2:2: not valid YAML"),
        ("1: a\n'1': b", "f.yaml", "f.yaml:2:1: '1' is given twice"),
        ("a: .nan", "f.yaml", "not a finite number"),
        ("a: !payload.ok", "f.yaml", "in quotes"),
        ("a: {{payload.name}}", "f.yaml", "in quotes"),
        ("a: &a [*a]", "f.yaml", "no finished anchor"),
        ("a: 1\n---\nb: 2", "f.yaml", "one document"),
        ("a: \x00", "f.yaml", "f.yaml:1:4: not valid YAML"),
        ("%YAML 1.3\n---\na: 1", "f.yaml", "not valid YAML"),
        ('a: "\\UFFFFFFFF"', "f.yaml", "not valid YAML"),
        ("# nothing", "f.yaml", "empty"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_what_cannot_be_read_is_refused_with_its_line_and_column(data, source, said):
    assert said in refusal(data, source)


@pytest.mark.parametrize("source", ["f.json", "f.yaml"])
def test_nesting_and_size_are_limited(source):
    assert parse_document(b"[" * 64 + b"]" * 64, source)
    assert "nested more than 64" in refusal("[" * 100_000 + "]" * 100_000, source)
    assert "larger than" in refusal(b" " * 17_000_000, source)


def test_aliases_cannot_blow_a_document_up():
    levels = [f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12)]
    assert "aliases expand" in refusal("\n".join(["a0: &a0 " + "x" * 99, *levels]), "f.yaml")


def test_a_single_workflow_becomes_a_session():
    named, unnamed = {"workflowId": "w", "nodes": []}, {"nodes": []}
    session = as_session_document(named, "file")
    assert session == {"sessionId": "file", "workflows": {"w": named}}
    assert as_session_document(unnamed, "file")["workflows"] == {"file": unnamed}
    assert as_session_document(session, "other") is session


@pytest.mark.parametrize(
    ("path", "position"),
    [
        ("nodes[1].config['a.b']", (5, 7)),
        ("workflows.flow.nodes[1].nodeId", (3, 5)),
        ("workflows['my flow'].nodes[1].config.missing.deeper", (4, 5)),
        ("workflows.flow.edges", (1, 1)),
    ],
)
def test_a_path_leads_to_its_line_and_column(path, position):
    text = b"nodes:\n  - nodeId: a\n  - nodeId: b\n    config:\n      a.b: 1\n"
    assert Document(text, "flow.yaml").position(path) == position


def test_paths_are_found_in_json_too():
    text = b'{"workflows": {"w": {"nodes": [1,\r\n  {"type": "X"}]}}}'
    assert Document(text, "s.json").position("workflows.w.nodes[1].type") == (2, 4)
