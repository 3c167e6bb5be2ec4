"""Session and workflow files: from bytes to JSON, and from a problem's path back to a line."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from yukta.model import Invalid, Json, JsonObject, Problem, Steps, extend_path, quoted

from ._events import (
    MAX_DEPTH,
    TOO_DEEP,
    Event,
    Kind,
    Unreadable,
    json_events,
    refuse_ambiguous,
    scalar,
    yaml_events,
)

MAX_DOCUMENT_BYTES = 16 * 1024**2

_WORKFLOW_OF_SESSION = re.compile(r"""workflows(\.[\w-]+|\[('.*?'|".*?")\])\.?""")


class Position(NamedTuple):
    """A place in a file, counted from 1."""

    line: int
    column: int


class Document:
    """Some JSON or YAML that can say where in its text a path leads. Raises as `parse_document`."""

    def __init__(self, data: bytes, source: str) -> None:
        self.source = source
        self.value = parse_document(data, source)
        self._data = data

    @classmethod
    def read(cls, path: str | Path) -> Self:
        try:
            with Path(path).open("rb") as file:
                data = file.read(MAX_DOCUMENT_BYTES + 1)
        except OSError as error:
            raise Invalid(f"Cannot read {path}: {error.strerror}") from error
        return cls(data, str(path))

    def position(self, path: str) -> Position:
        """Where the path leads or, if its end is missing from the text, as far as it leads."""
        return self._locator.find(path)

    def place(self, path: str) -> str:
        """`source:line:column`."""
        return "{}:{}:{}".format(self.source, *self.position(path))

    @cached_property
    def _locator(self) -> "_Locator":
        return _Locator(self._data, self.source)


def parse_document(data: bytes, source: str) -> Json:
    """Read YAML if `source` ends in `.yaml` or `.yml`, and otherwise JSON.

    Raises `Invalid`, with problems whose path is `source:line:column`.
    """
    return _Reader(data, source).read()


def as_session_document(document: Json, default_id: str) -> Json:
    """A session as it is, and a single workflow as the only one of the session `default_id`."""
    if not _is_workflow(document):
        return document
    workflow_id = document.get("workflowId")
    key = workflow_id if isinstance(workflow_id, str) else default_id
    return {"sessionId": default_id, "workflows": {key: document}}


def _is_workflow(document: Json) -> bool:
    return (
        isinstance(document, dict)
        and document.keys().isdisjoint({"sessionId", "workflows"})
        and not document.keys().isdisjoint({"workflowId", "nodes", "edges"})
    )


class _Reader:
    """Builds a value from events."""

    def __init__(self, data: bytes, source: str) -> None:
        self._source = source
        if len(data) > MAX_DOCUMENT_BYTES:
            raise Invalid(f"Cannot read {source}: it is larger than {MAX_DOCUMENT_BYTES >> 20} MB")
        try:
            self._text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            self._text = error.object[: error.start].decode()
            raise self._refusal([Unreadable("not UTF-8; save it so", len(self._text))]) from None
        self._is_yaml = source.lower().endswith((".yaml", ".yml"))
        self._events: Iterator[Event] = (yaml_events if self._is_yaml else json_events)(self._text)
        self._faults: list[Unreadable] = []

    def read(self) -> Json:
        document = None
        try:
            if not self._text.strip() or (first := next(self._events, None)) is None:
                raise Unreadable("the document is empty", 0)
            self._visit((), first)
            document = self._value(first, ())
            if second := next(self._events, None):
                raise Unreadable("a file holds one document; remove this `---`", second.offset)
        except Unreadable as fault:
            self._faults.append(fault)
        if self._faults:
            raise self._refusal(self._faults)
        return document

    def position(self, offset: int) -> Position:
        line = bisect_right(self._line_starts, offset)
        return Position(line, offset - self._line_starts[line - 1] + 1)

    def _visit(self, steps: Steps, event: Event) -> None:
        """Called at each list item and each key."""

    def _value(self, event: Event, steps: Steps) -> Json:
        if event.kind not in (Kind.OBJECT, Kind.LIST):
            return self._scalar(event)
        if len(steps) >= MAX_DEPTH:
            raise Unreadable(f"the document {TOO_DEEP}", event.offset)
        return self._object(steps) if event.kind is Kind.OBJECT else self._list(steps)

    def _scalar(self, event: Event) -> Json:
        """A fault is noted and reading goes on, so that one attempt reports them all."""
        try:
            if self._is_yaml:
                refuse_ambiguous(event)
            return scalar(event)
        except Unreadable as fault:
            self._faults.append(fault)
            return None

    def _list(self, steps: Steps) -> list[Json]:
        items: list[Json] = []
        while (event := next(self._events)).kind is not Kind.END:
            self._visit(place := (*steps, len(items)), event)
            items.append(self._value(event, place))
        return items

    def _object(self, steps: Steps) -> JsonObject:
        own: JsonObject = {}
        merged: JsonObject = {}
        while (key := next(self._events)).kind is not Kind.END:
            if key.kind in (Kind.OBJECT, Kind.LIST):
                raise Unreadable("a key must be text; put text that has {} in quotes", key.offset)
            self._visit(place := (*steps, key.text), key)
            value = self._value(next(self._events), place)
            if key.kind is Kind.PLAIN and key.text == "<<":
                _merge(value, key, into=merged)
                continue
            if key.text in own:
                self._faults.append(Unreadable(f"{quoted(key.text)} is given twice", key.offset))
            own[key.text] = value
        return merged | own

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(ending.end() for ending in re.finditer(r"\r\n?|\n", self._text))]

    def _refusal(self, faults: list[Unreadable]) -> Invalid:
        problems = []
        for fault in faults:
            line, column = self.position(fault.offset)
            problems.append(Problem(f"{self._source}:{line}:{column}", fault.message))
        return Invalid(f"Cannot read {self._source}", problems)


class _Locator(_Reader):
    """A second reading, which notes where each key and item stands."""

    def __init__(self, data: bytes, source: str) -> None:
        super().__init__(data, source)
        self._offsets: dict[str, int] = {}
        self._may_be_wrapped = _is_workflow(self.read())

    def find(self, path: str) -> Position:
        if self._may_be_wrapped and (wrapper := _WORKFLOW_OF_SESSION.match(path)):
            path = path[wrapper.end() :]
        while path not in self._offsets:
            path = path[: max(path.rfind("."), path.rfind("["), 0)]
        return self.position(self._offsets[path])

    def _visit(self, steps: Steps, event: Event) -> None:
        self._offsets[extend_path("", *steps)] = event.offset


def _merge(value: Json, key: Event, into: JsonObject) -> None:
    """Add what YAML's `<<` brings in. Of several objects, the earlier wins."""
    for source in value if isinstance(value, list) else [value]:
        if not isinstance(source, dict):
            raise Unreadable("<< takes an object or a list of objects", key.offset)
        into |= {name: item for name, item in source.items() if name not in into}
