"""Writes docs/nodes.md from the node types' declarations: `python -m contrib.node_reference`."""

import json
from collections.abc import Iterator
from datetime import timedelta
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs

from yukta.expressions import Expression, Fillable, Text
from yukta.nodes import BUILT_IN
from yukta.plugin import Category, NodeType, declared_options, describe_options

PAGE = Path(__file__).parents[1] / "docs" / "nodes.md"

_OPENING = """\
# Node types

<!-- Generated from the declarations in src/yukta/nodes. Change those, and run `make docs`. -->

A node's `config` holds the options below, and [those that every node takes](workflows.md#fields).
An *expression* is evaluated on each message, and text *with placeholders* has its `${...}` filled
in; [Expressions](expressions.md) covers both. A *duration* is ISO-8601, such as `PT30S`. The
[effect](plugins.md#effects) says what happens to a call that a crash cuts off. `yukta plugin get
TYPE` shows the options of any type that a server has, including those of [plugins](plugins.md).
"""
_TYPE_NAMES: dict[Any, str] = {
    str: "text",
    int: "integer",
    float: "number",
    bool: "boolean",
    timedelta: "duration",
    Expression: "expression",
    Text: "text with placeholders",
    Fillable: "JSON with placeholders",
    Any: "JSON",
}


def render() -> str:
    groups = {kind: [each for each in BUILT_IN if each.category is kind] for kind in Category}
    lines = [_OPENING, "| Kind | Types |", "|---|---|"]
    for kind, node_types in groups.items():
        links = (f"[`{each.name}`](#{each.name.lower()})" for each in node_types)
        lines.append(f"| {kind.title()}s | {', '.join(links)} |")
    for kind, node_types in groups.items():
        lines += ["", f"## {kind.title()}s"]
        for node_type in node_types:
            lines += ["", "\n\n".join(_paragraphs(node_type))]
    return "\n".join(lines) + "\n"


def _paragraphs(node_type: NodeType) -> Iterator[str]:
    yield f"### {node_type.name}"
    yield node_type.description
    if facts := " ".join(_facts(node_type)):
        yield facts
    if rows := list(_rows(node_type.options)):
        yield "\n".join(["| Option | Type | Default | Meaning |", "|---|---|---|---|", *rows])


def _facts(node_type: NodeType) -> Iterator[str]:
    """What goes without saying is left out: no effect of its own, and the one port `default`."""
    effect, ports = node_type.effect, node_type.ports
    if effect != "none":
        yield "Its effect depends on its options." if callable(effect) else f"Effect: `{effect}`."
    if ports and not callable(ports) and list(ports) != ["default"]:
        yield f"Ports: {_listed(ports)}."
    if node_type.aliases:
        yield f"Also spelled {_listed(node_type.aliases)}."


def _rows(options: type, prefix: str = "") -> Iterator[str]:
    declared = declared_options(options).values()
    pairs = zip(declared, describe_options(options), strict=True)
    for option, described in sorted(pairs, key=lambda pair: not pair[0].required):
        name, notes = prefix + option.key, option.notes
        limits = {"above": notes.above, "at least": notes.at_least, "at most": notes.at_most}
        kind = _type_name(option.annotation)
        if bounds := [f"{word} {limit:,}" for word, limit in limits.items() if limit is not None]:
            of_what = "length " if kind.startswith(("list", "map")) else ""
            kind += f" ({of_what}{', '.join(bounds)})"
        records = list(_records(option.annotation))
        default = "Required" if option.required else _default(described["defaultValue"], records)
        cells = (f"`{name}`", kind, default, notes.doc)
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
        for step, record in records:
            yield from _rows(record, f"{name}{step}.")


def _default(value: Any, records: list[tuple[str, type]]) -> str:
    if value in (None, [], {}) or records:
        return ""
    return f"`{value if isinstance(value, str) and value else json.dumps(value)}`"


def _type_name(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        names = dict.fromkeys(_type_name(each) for each in arguments if each is not NoneType)
        return " or ".join(sorted(names, key=lambda name: " of " in name))
    if origin is Literal:
        return _listed(arguments)
    if origin is dict and arguments[1] is Any:
        return "object"
    if origin is not None:
        is_map = len(arguments) == 2 and arguments[1] is not ...
        return f"{'map' if is_map else 'list'} of {_type_name(arguments[is_map])}"
    if annotation in _TYPE_NAMES:
        return _TYPE_NAMES[annotation]
    return _listed(each.name for each in annotation) if issubclass(annotation, Enum) else "object"


def _records(annotation: Any, step: str = "") -> Iterator[tuple[str, type]]:
    """The classes of options within an option, each with the way from the option to it."""
    origin = get_origin(annotation)
    if origin is None and annotation not in _TYPE_NAMES and attrs.has(annotation):
        yield step, annotation
    elif origin not in (None, Literal):
        inner = {list: "[]", tuple: "[]", dict: ".NAME"}.get(origin, "")
        for argument in get_args(annotation):
            yield from _records(argument, step + inner)


def _listed(words: Any) -> str:
    return ", ".join(f"`{word}`" for word in words)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
