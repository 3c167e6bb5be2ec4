from datetime import timedelta
from enum import Enum, StrEnum
from typing import Literal

import attrs
import pytest

from yukta.expressions import Expression, Fillable, Text
from yukta.model import Invalid, Json
from yukta.plugin import OptionError, describe_options, option, options_schema, structure_options
from yukta.settings import Settings, SpelSettings


class Colour(StrEnum):
    RED = "RED"
    BLUE = "BLUE"


class Speed(Enum):
    SLOW = 1
    FAST = 2


@attrs.frozen
class Server:
    base_url: str
    backups: "tuple[Server, ...]" = ()

    def __attrs_post_init__(self):
        if self.base_url == "nowhere":
            raise OptionError("baseUrl", "leads nowhere")


@attrs.frozen(kw_only=True)
class Options:
    name: str = option("", doc="What it is called")
    max_rows: int = option(10, at_least=1, at_most=99)
    ratio: float | None = option(None, above=0)
    strict_mode: bool = True
    language: Literal["SpEL", "SIMPLE"] = option("SpEL", key="engine")
    colour: Colour = Colour.RED
    speeds: list[Speed] = option(factory=lambda: [Speed.FAST], at_least=1)
    mapping: dict[str, Expression] | str | None = None
    cases: dict[Expression, str] = option(factory=dict)
    timeout: Text = option(Text("30"), above=0)
    delay: Text | float = 0
    body: Fillable | None = None
    wait: timedelta = option(timedelta(seconds=30), at_most=3600)
    servers: tuple[Server, ...] = ()
    extra: Json = None
    api_key: Text | None = option(None, secret=True)
    derived: object = attrs.field(init=False, default=None)


def build(**config):
    return structure_options(Options, config, Settings())


def problems(cls=Options, settings=Settings(), **config):  # noqa: B008
    with pytest.raises(Invalid) as caught:
        structure_options(cls, config, settings)
    return {problem.path: problem.message for problem in caught.value.problems}


@pytest.mark.parametrize(
    ("config", "field", "value"),
    [
        ({"maxRows": 5.0}, "max_rows", 5),
        ({"ratio": 2}, "ratio", 2),
        ({"ratio": None}, "ratio", None),
        ({"engine": "simple"}, "language", "SIMPLE"),
        ({"colour": "blue"}, "colour", Colour.BLUE),
        ({"speeds": ["slow"]}, "speeds", [Speed.SLOW]),
        ({"mapping": "text"}, "mapping", "text"),
        ({"delay": 1.5}, "delay", 1.5),
        ({"wait": "PT1M0.5S"}, "wait", timedelta(seconds=60.5)),
        ({"extra": {"n": [10**400]}}, "extra", {"n": [10**400]}),
        (
            {"servers": [{"baseUrl": "a", "backups": [{"baseUrl": "b"}]}]},
            "servers",
            (Server("a", (Server("b"),)),),
        ),
    ],
)
def test_json_becomes_the_declared_type(config, field, value):
    built = getattr(build(**config), field)
    assert (built, type(built)) == (value, type(value))


def test_expressions_and_placeholders_arrive_parsed():
    built = build(mapping={"a": "1 + 1"}, cases={"true": "p"}, timeout=5, body={"a": "${payload}"})
    assert built.mapping["a"].evaluate_on({}) == 2
    assert [condition.text for condition in built.cases] == ["true"]
    assert built.timeout.source == "5"
    assert built.body.reads_message


@pytest.mark.parametrize(
    ("config", "path", "said"),
    [
        ({"strictMode": "false"}, "strictMode", "expected true or false, not 'false'"),
        ({"strictMode": 0}, "strictMode", "expected true or false"),
        ({"maxRows": True}, "maxRows", "expected a whole number, not true"),
        ({"maxRows": 1.5}, "maxRows", "expected a whole number"),
        ({"maxRows": "5"}, "maxRows", "expected a whole number"),
        ({"maxRows": 0}, "maxRows", "at least 1, not 0"),
        ({"maxRows": 100}, "maxRows", "at most 99"),
        ({"ratio": 0}, "ratio", "above 0"),
        ({"ratio": 10**400}, "ratio", "expected a number"),
        ({"name": 5}, "name", "expected text, not 5"),
        ({"name": None}, "name", "not null"),
        ({"engine": "SIMPEL"}, "engine", "did you mean 'SIMPLE'?"),
        ({"speeds": "SLOW"}, "speeds", "expected a list"),
        ({"speeds": []}, "speeds", "length must be at least 1"),
        ({"speeds": ["SLOW", 1]}, "speeds[1]", "expected one of SLOW, FAST"),
        ({"mapping": []}, "mapping", "expected an object or text, not a list"),
        ({"mapping": {"a.b": "1 +"}}, "mapping['a.b']", "column"),
        ({"cases": {"1 +": "p"}}, "cases['1 +']", "column"),
        ({"timeout": -1}, "timeout", "above 0"),
        ({"timeout": "${paylod.t}"}, "timeout", "payload"),
        ({"wait": "30s"}, "wait", "ISO-8601"),
        ({"wait": "PT2H"}, "wait", "at most 3600"),
        ({"servers": [{}]}, "servers[0].baseUrl", "is required"),
        ({"servers": [{"baseUrl": "nowhere"}]}, "servers[0].baseUrl", "leads nowhere"),
        ({"max_rows": 5}, "max_rows", "did you mean 'maxRows'?"),
        ({"derived": 5}, "derived", "unknown key"),
    ],
)
def test_a_bad_option_is_located_and_explained(config, path, said):
    found = problems(**config)
    assert list(found) == [path]
    assert said in found[path]


def test_every_problem_is_reported_at_once():
    found = problems(nmae="", maxRows=0, mapping={"a": "(", "b": ")"}, servers=[{}, 3])
    assert set(found) == {
        "nmae",
        "maxRows",
        "mapping.a",
        "mapping.b",
        "servers[0].baseUrl",
        "servers[1]",
    }


def test_the_length_of_an_expression_follows_the_setting():
    short = Settings(spel=SpelSettings(max_length=3))
    assert "limit is 3" in problems(settings=short, mapping={"a": "1 + 1"})["mapping.a"]


def test_a_secret_appears_in_no_problem_and_no_repr():
    assert "hunter2" not in problems(apiKey="${hunter2}")["apiKey"]
    assert "hunter2" not in repr(build(apiKey="hunter2"))


def test_plain_attrs_validators_and_converters_work():
    @attrs.define
    class Plain:
        size: int = attrs.field(validator=attrs.validators.lt(5))
        word: "str" = attrs.field(default="", converter=str.upper)

    assert structure_options(Plain, {"size": 1, "word": "a"}, Settings()) == Plain(1, "A")
    assert "must be < 5" in problems(Plain, size=9)[""]


def test_an_annotation_that_json_cannot_fill_is_named():
    with pytest.raises(TypeError, match="bytes"):
        options_schema(attrs.make_class("Binary", {"data": attrs.field(type=bytes)}))


def test_the_schema_states_types_bounds_and_defaults():
    properties = options_schema(Options)["properties"]
    assert properties["maxRows"] == {"type": "integer", "default": 10, "minimum": 1, "maximum": 99}
    assert properties["speeds"] == {
        "type": "array",
        "items": {"type": "string", "enum": ["SLOW", "FAST"]},
        "default": ["FAST"],
        "minItems": 1,
    }
    assert properties["ratio"]["anyOf"] == [{"type": "number"}, {"type": "null"}]
    server = properties["servers"]["items"]
    assert (server["required"], server["additionalProperties"]) == (["baseUrl"], False)


def test_the_catalogue_describes_each_option():
    entries = {entry["name"]: entry for entry in describe_options(Options)}
    assert entries["engine"] == {
        "name": "engine",
        "type": "ENUM",
        "required": False,
        "defaultValue": "SpEL",
        "options": ["SpEL", "SIMPLE"],
        "description": "",
    }
    kinds = [entries[name]["type"] for name in ("name", "ratio", "mapping", "servers", "apiKey")]
    assert kinds == ["STRING", "NUMBER", "MAP", "LIST", "SECRET"]


def test_the_defaults_in_the_catalogue_are_valid_options():
    built = build(**{entry["name"]: entry["defaultValue"] for entry in describe_options(Options)})
    assert (built.wait, built.timeout.source) == (timedelta(seconds=30), "30")
