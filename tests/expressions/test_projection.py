import pytest

from tests.expressions.support import message, scope
from yukta.expressions import EvaluationError, Expression, ParseError, Projection, nest


def project(fields):
    projection = Projection({name: Expression(text) for name, text in fields.items()})
    return projection.evaluate(message(), scope())


def test_dotted_names_nest_in_the_order_written():
    result = project({"a.y": "payload.n + 1", "b": "payload.z", "a.x": "payload.box"})
    assert repr(result) == "{'a': {'y': 8, 'x': {'id': 'B1'}}, 'b': None}"


def test_no_fields_give_an_empty_object():
    assert project({}) == {}


def test_a_failure_names_its_field():
    with pytest.raises(EvaluationError, match=r"`payload\.gone` for 'b\.c': .* no field 'gone'"):
        project({"a": "1", "b.c": "payload.gone"})


@pytest.mark.parametrize("names", [("a", "a.b"), ("a.b.c", "a")])
def test_a_field_cannot_lie_inside_another(names):
    with pytest.raises(ParseError, match="would overwrite each other"):
        project(dict.fromkeys(names, "1"))


def test_nesting_into_an_object_changes_neither_it_nor_the_values():
    into, value = {"a": {"keep": 1}, "n": 1}, {"x": 1}
    result = nest({"a.b": 2, "n.m": 3, "v": value, "v.y": 2}, into)
    assert result == {"a": {"keep": 1, "b": 2}, "n": {"m": 3}, "v": {"x": 1, "y": 2}}
    assert (into, value) == ({"a": {"keep": 1}, "n": 1}, {"x": 1})
