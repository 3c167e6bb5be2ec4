"""Values as text for people. It is written here, since a browser would round large integers."""

import re
from decimal import Decimal
from io import StringIO
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

from yukta.model import DEFAULT_PORT, Json, JsonObject, Workflow, encode_json, to_builtins

Format: TypeAlias = Literal["yaml", "json"]

_CONTEXT = 3
_MISREAD_START = re.compile(r"[-+.\d:?]")


class DiffLine(NamedTuple):
    """A line with its numbers in the old text and the new, or a gap of unchanged lines."""

    kind: Literal["kept", "removed", "added", "gap"]
    old: int | None = None
    new: int | None = None
    text: str = ""


def as_written(workflow: Workflow) -> JsonObject:
    """Without the defaults that saving filled in."""
    document: JsonObject = to_builtins(workflow)
    for key, field, default in (("nodes", "config", {}), ("edges", "sourcePort", DEFAULT_PORT)):
        for item in document[key]:
            if item[field] == default:
                del item[field]
    return document


def as_json(value: object) -> str:
    return msgspec.json.format(encode_json(value), indent=2).decode()


def as_yaml(value: Json) -> str:
    from ruamel.yaml import YAML
    from ruamel.yaml.representer import SafeRepresenter

    class Representer(SafeRepresenter):
        def ignore_aliases(self, data: object) -> bool:
            return True

    Representer.add_representer(str, _represent_text)
    Representer.add_representer(Decimal, _represent_decimal)
    Representer.add_representer(dict, _represent_object)
    yaml, text = YAML(typ="safe", pure=True), StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = Representer, False, 2**20
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(value, text)
    return text.getvalue()


def write(value: Json, text_format: Format) -> str:
    return as_yaml(value) if text_format == "yaml" else as_json(value) + "\n"


def diff(old: Json, new: Json, text_format: Format = "yaml") -> list[DiffLine]:
    """The lines that differ, with a few around them."""
    from difflib import SequenceMatcher

    before, after = (write(each, text_format).splitlines() for each in (old, new))
    lines = []
    for group in SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT):
        lines.append(DiffLine("gap"))
        for tag, i, i_end, j, j_end in group:
            if tag == "equal":
                lines += [
                    DiffLine("kept", n + 1, n + j - i + 1, before[n]) for n in range(i, i_end)
                ]
            else:
                lines += [DiffLine("removed", n + 1, None, before[n]) for n in range(i, i_end)]
                lines += [DiffLine("added", None, n + 1, after[n]) for n in range(j, j_end)]
    return lines[1:]


def _represent_object(representer: Any, fields: JsonObject) -> Any:
    """An edge takes one line."""
    is_edge = {"source", "target"} <= fields.keys() <= {"source", "target", "sourcePort"}
    return representer.represent_mapping("tag:yaml.org,2002:map", fields, flow_style=is_edge)


def _represent_decimal(representer: Any, number: Decimal) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:float", str(number))


def _represent_text(representer: Any, text: str) -> Any:
    """Lines as a block, and in quotes what could be misread or lose a character."""
    style = None
    if not text.replace("\n", "").isprintable() or _MISREAD_START.match(text):
        style = '"'
    elif "\n" in text:
        style = '"' if text[0].isspace() else "|"
    return representer.represent_scalar("tag:yaml.org,2002:str", text, style)
