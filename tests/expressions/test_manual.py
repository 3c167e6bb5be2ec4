"""What docs/expressions.md shows is what happens."""

import json
import re
from pathlib import Path

import pytest

from tests.expressions.support import message, scope
from yukta.expressions import Expression, Text
from yukta.expressions._methods import METHODS
from yukta.model import BadInput

PAGE = (Path(__file__).parents[2] / "docs/expressions.md").read_text(encoding="utf-8")
PAYLOAD = json.loads(re.search(r"```json(.*?)```", PAGE, re.DOTALL)[1])
METADATA = json.loads(re.search(r"With the metadata `(.*?)`", PAGE)[1])
READERS = {
    "Expression": lambda source: Expression(source).evaluate,
    "Text": lambda source: Text(source).fill,
}


def rows(heading):
    table = PAGE.split(f"| {heading} |\n")[1].split("\n\n")[0]
    return [line[2:-2].split(" | ") for line in table.splitlines()[1:]]


@pytest.mark.parametrize(
    ("kind", "source", "shown"),
    [(kind, *row) for kind in READERS for row in rows(f"{kind} | Value")],
)
def test_an_example_has_the_value_shown(kind, source, shown):
    read = READERS[kind](source.strip("`"))
    try:
        value = f"`{json.dumps(read(message(PAYLOAD, METADATA), scope()))}`"
    except BadInput:
        value = "error"
    assert value == shown


def test_the_methods_listed_are_those_that_exist():
    listed = {name for _, cell in rows("On | Methods") for name in re.findall(r"`(\w+)`", cell)}
    assert listed == set(METHODS)
