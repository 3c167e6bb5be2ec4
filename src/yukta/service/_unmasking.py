"""Saving a definition that was read with masks.

A mask gives back the value that it was shown for, and only while that value goes where it went.
Every mask looks alike, so it is known by its place: workflow, node, and the way down the config. In
a list, where positions shift, an item is known by its contents. Any doubt refuses the save.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from yukta.expressions import MASK
from yukta.graph import CONTENT, PAIRS, URL, Credential, Field, Registry, at, fields_of
from yukta.model import (
    Invalid,
    Json,
    JsonObject,
    Node,
    Problem,
    Session,
    Steps,
    Workflow,
    copy_json,
    encode_json,
    extend_path,
)

from ._destinations import addresses_in, destination_of, origins_in
from ._masking import masked_config, put, spliced

_AGAIN = "Write the value itself, or name a secret"
_NONE_STORED = f"{MASK} stands for a stored value, and none is stored for this place. {_AGAIN}"
_OTHER_HOST = f"{MASK} stands for a value that was saved for another host or program. {_AGAIN}"
_AMBIGUOUS = f"{MASK} could stand for more than one stored value. {_AGAIN}"
_IN_OTHER_TEXT = f"{MASK} stands for a whole stored value, and cannot be part of one. {_AGAIN}"
# Elsewhere in a body, stars are the user's own text.
_MASK_AS_A_VALUE = re.compile(
    rf"""(^|=["']?|"\s*:\s*"?|>|\b(basic|bearer|token) +){re.escape(MASK)}($|["'&<,}}\s])""",
    re.IGNORECASE,
)
# From the surest sign that two items of a list are the same one, to the weakest.
_LIKENESSES: tuple[Callable[[Json], Hashable], ...] = (
    encode_json,
    addresses_in,
    origins_in,
    lambda _: None,
)


class _BadMask(Exception):
    """Its text says why a mask gives back nothing."""


class _Stored(NamedTuple):
    """A node as it is stored, and as it was shown."""

    type: str
    shown: JsonObject
    fields: dict[Steps, Field]

    @classmethod
    def of(cls, node: Node, registry: Registry) -> "_Stored":
        fields = {field.steps: field for field in fields_of(node, registry)}
        return cls(node.type, masked_config(node, registry), fields)

    def counterparts(self, edited: JsonObject) -> dict[Steps, Field]:
        """For places in an edited copy of what was shown: the stored field that each was."""
        pairs = _same_places(edited, self.shown, (), ())
        return {new: self.fields[old] for new, old in pairs if old in self.fields}


def unmasked(document: Json, stored: Session | None, registry: Registry) -> Json:
    """The session document with each mask replaced by its value. Raises `Invalid`."""
    if MASK.encode() not in encode_json(document):
        return document
    document, problems = copy_json(document), []
    nodes = list(_nodes_in(document))
    earlier = _earlier_nodes([(key, node) for key, _, node in nodes], stored, registry)
    for key, index, node in nodes:
        old, values = earlier.get((key, node.node_id)), {}
        counterparts = old.counterparts(node.config) if old else {}
        for field in fields_of(node, registry):
            if MASK not in field.text:
                continue
            try:
                was = counterparts.get(field.steps)
                values[field.steps] = _value_of(field, was, node.config, old.shown if old else {})
            except _BadMask as error:
                path = extend_path("workflows", key, "nodes", index, "config", *field.steps)
                problems.append(Problem(path, str(error)))
        for steps, value in values.items():
            put(node.config, steps, value)
    if problems:
        raise Invalid("The session is invalid", problems)
    return document


def changed_credentials(old: Workflow, new: Workflow, registry: Registry) -> Iterator[str]:
    """The places, each beginning with a node's id, where a mask hides a change."""
    before = {node.node_id: node for node in old.nodes}
    for node in new.nodes:
        if (earlier := before.get(node.node_id, node)) == node:
            continue
        counterparts = _Stored.of(earlier, registry).counterparts(masked_config(node, registry))
        for field in fields_of(node, registry):
            if was := counterparts.get(field.steps):
                values, others = _by_name(field), _by_name(was)
                if any(others.get(name, value) != value for name, value in values.items()):
                    yield extend_path(node.node_id, *field.steps)


def _value_of(field: Field, was: Field | None, config: JsonObject, shown: JsonObject) -> Json:
    """What to store for a field that holds stars. `was` is its counterpart in `shown`."""
    is_unchanged = was is not None and field.value == at(shown, was.steps)
    masks = was.credentials() if was and is_unchanged else _masks_in(field)
    if not masks:
        return field.value
    if was is None or was.flag != field.flag:
        raise _BadMask(_NONE_STORED)
    if destination_of(config, field.steps) != destination_of(shown, was.steps):
        raise _BadMask(_OTHER_HOST)
    if is_unchanged:
        return was.value
    stored = _by_name(was)
    return spliced(field.text, {mask: _only_value(mask, stored) for mask in masks})


def _masks_in(field: Field) -> list[Credential]:
    """Refuses stars that are not where a credential is, which would be sent as they are."""
    text = field.text
    masks = [each for each in field.credentials() if MASK in text[each.start : each.end]]
    if any(text[start:end] != MASK for _, start, end in masks):
        raise _BadMask(_IN_OTHER_TEXT)
    rest = spliced(text, dict.fromkeys(masks, "-"))
    if field.is_within(PAIRS) or URL.match(rest):
        is_stray = MASK in rest
    elif field.is_within(CONTENT):
        is_stray = bool(_MASK_AS_A_VALUE.search(rest))
    else:
        is_stray = field.is_option and rest == MASK
    if is_stray:
        raise _BadMask(_NONE_STORED)
    return masks


def _only_value(mask: Credential, stored: dict[str, list[str]]) -> str:
    values = set(stored.get(mask.name, ()))
    if len(values) != 1:
        raise _BadMask(_AMBIGUOUS if values else _NONE_STORED)
    return values.pop()


def _by_name(field: Field) -> dict[str, list[str]]:
    values, text = defaultdict(list), field.text
    for name, start, end in field.credentials():
        values[name].append(text[start:end])
    return values


def _earlier_nodes(
    nodes: list[tuple[str, Node]], stored: Session | None, registry: Registry
) -> dict[tuple[str, str], _Stored]:
    """By workflow and id. A node that has taken over another's id does not get its values."""
    workflows = stored.workflows if stored else {}
    before = {
        (key, node.node_id): _Stored.of(node, registry)
        for key, workflow in workflows.items()
        for node in workflow.nodes
    }
    now = {(key, node.node_id): node for key, node in nodes}
    same = {
        place for place, node in now.items() if place in before and before[place].type == node.type
    }
    for likeness in (encode_json, addresses_in):
        was = {place: likeness(old.shown) for place, old in before.items()}
        looks = {place: likeness(node.config) for place, node in now.items()}
        displaced = {look for place, look in was.items() if looks.get(place) != look}
        same -= {
            place for place in same if was[place] != looks[place] and looks[place] in displaced
        }
    return {place: before[place] for place in same}


def _same_places(new: Json, old: Json, here: Steps, there: Steps) -> Iterator[tuple[Steps, Steps]]:
    """Each single value's place in `new`, with the place that it had in `old`."""
    if isinstance(new, dict) and isinstance(old, dict):
        for key in new.keys() & old.keys():
            yield from _same_places(new[key], old[key], (*here, key), (*there, key))
    elif isinstance(new, list) and isinstance(old, list):
        for index, was in _same_items(new, old).items():
            yield from _same_places(new[index], old[was], (*here, index), (*there, was))
    else:
        yield here, there


def _same_items(new: list[Json], old: list[Json]) -> dict[int, int]:
    """The old index of each item that can be told from the others."""
    pairs: dict[int, int] = {}
    for likeness in _LIKENESSES:
        groups = defaultdict[Hashable, tuple[list[int], list[int]]](lambda: ([], []))
        for side, (items, taken) in enumerate([(new, set(pairs)), (old, set(pairs.values()))]):
            for index, item in enumerate(items):
                if index not in taken:
                    groups[likeness(item)][side].append(index)
        for ours, theirs in groups.values():
            # Items that look exactly alike keep their order, as long as all of them are left.
            if len(ours) == len(theirs) and (len(ours) == 1 or likeness is encode_json):
                pairs.update(zip(ours, theirs, strict=True))
    return pairs


def _nodes_in(document: Json) -> Iterator[tuple[str, int, Node]]:
    """What is not shaped like a node is left for validation to report."""
    workflows = document.get("workflows") if isinstance(document, dict) else None
    for key, workflow in workflows.items() if isinstance(workflows, dict) else ():
        nodes = workflow.get("nodes") if isinstance(workflow, dict) else None
        for index, node in enumerate(nodes if isinstance(nodes, list) else ()):
            match node:
                case {"nodeId": str(node_id), "type": str(name), "config": dict(config)}:
                    yield key, index, Node(node_id, name, config)
