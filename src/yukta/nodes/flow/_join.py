"""JOIN. Each open group is one entry of the shelf, so a save costs only what has changed."""

from collections import defaultdict, deque
from collections.abc import MutableMapping
from itertools import count
from typing import TypedDict

import attrs

from yukta.expressions import Expression
from yukta.model import DEFAULT_PORT, BadInput, Json, JsonObject, Message, as_text, now, quoted
from yukta.plugin import Context, OptionError, Output, Site, Stream, option, stream_processor

_INCOMPLETE = "incomplete"


@attrs.define(kw_only=True)
class JoinOptions:
    key: Expression | None = option(
        None, doc="What messages that belong together share, as text; by default, their id"
    )
    timeout_ms: float | None = option(
        None, above=0, doc="A group is incomplete this long after its first message came"
    )
    max_pending: int = option(10_000, above=0, doc="More open groups than this fail the node")
    parents: list[str] = attrs.field(init=False, factory=list)
    routes_incomplete: bool = attrs.field(init=False, default=True)

    def ports(self) -> tuple[str, ...]:
        return (DEFAULT_PORT, _INCOMPLETE) if self.routes_incomplete else (DEFAULT_PORT,)


def _prepare(options: JoinOptions, site: Site) -> JoinOptions:
    options.parents = list(site.parents())
    options.routes_incomplete = site.is_wired(_INCOMPLETE)
    if len(options.parents) < 2:
        raise OptionError("", "a JOIN needs edges from at least two nodes")
    return options


class Group(TypedDict):
    """The messages with one key, by parent."""

    key: str
    due: float | None
    payloads: JsonObject
    metadata: dict[str, JsonObject]


class Groups:
    """The open groups, oldest first. A parent that repeats a key opens a further group."""

    def __init__(self, shelf: MutableMapping[str, Json], options: JoinOptions) -> None:
        self._shelf: MutableMapping[str, Group] = shelf
        self._options = options
        self._serials = map(str, count(max(map(int, shelf), default=0) + 1))
        self._lacking = defaultdict[tuple[str, str], deque[str]](deque)  # By key and parent.
        for serial, group in shelf.items():
            self._index(serial, group)

    @property
    def oldest(self) -> Group | None:
        return self._shelf[next(iter(self._shelf))] if self._shelf else None

    def add(self, key: str, parent: str, message: Message) -> Group | None:
        """Place a message, and return its group if that is now whole."""
        if (key, parent) not in self._lacking:
            self._open(key)
        serial = self._take_place(key, parent)
        group = self._shelf[serial]
        group["payloads"][parent] = message.payload
        if metadata := message.metadata:
            group["metadata"][parent] = metadata
        if len(group["payloads"]) == len(self._options.parents):
            del self._shelf[serial]
            return group
        self._shelf[serial] = group
        return None

    def give_up_oldest(self) -> Group:
        group = self._shelf.pop(next(iter(self._shelf)))
        for parent in self.missing_from(group):
            self._take_place(group["key"], parent)
        return group

    def missing_from(self, group: Group) -> list[str]:
        return [parent for parent in self._options.parents if parent not in group["payloads"]]

    def _open(self, key: str) -> None:
        limit, timeout = self._options.max_pending, self._options.timeout_ms
        if len(self._shelf) >= limit:
            raise BadInput(f"More than maxPending ({limit}) groups would be open at once")
        serial, due = next(self._serials), timeout and now() + timeout / 1000
        group = self._shelf[serial] = Group(key=key, due=due, payloads={}, metadata={})
        self._index(serial, group)

    def _index(self, serial: str, group: Group) -> None:
        for parent in self.missing_from(group):
            self._lacking[group["key"], parent].append(serial)

    def _take_place(self, key: str, parent: str) -> str:
        serials = self._lacking[key, parent]
        if len(serials) == 1:
            del self._lacking[key, parent]
        return serials.popleft()


@stream_processor(
    "JOIN", options=JoinOptions, prepare=_prepare, ports=JoinOptions.ports, careful=True
)
async def join(stream: Stream, options: JoinOptions, context: Context) -> None:
    """Waits for a message with the same key from each parent, and emits `{parent: payload}`.

    A group that is not whole after `timeoutMs`, or when the input ends, leaves on the port
    `incomplete`, with the metadata `join.key` and `join.missing`. If no edge carries that port, it
    fails the node.
    """
    groups = Groups(stream.shelf, options)
    while True:
        oldest = groups.oldest
        try:
            message = await stream.receive(until=oldest["due"] if oldest else None)
        except EOFError:
            if oldest is None:
                return
            message = None
        if message is None:
            stream.emit(_incomplete(groups, options))
            continue
        key, parent = _key(message, options, context), message.source_node_id or ""
        if whole := groups.add(key, parent, message):
            payload, metadata = _merged(whole, options)
            is_same = metadata == message.metadata
            stream.emit(payload if is_same else Output(payload, metadata=metadata), message)


def _key(message: Message, options: JoinOptions, context: Context) -> str:
    if options.key is None:
        return message.id
    key = options.key.evaluate(message, context)
    if key is None:
        raise BadInput(
            f"key ({options.key.text}) is null for a message of {message.source_node_id}"
        )
    return as_text(key)


def _merged(group: Group, options: JoinOptions) -> tuple[JsonObject, JsonObject]:
    """In the order of the edges, so that it does not matter which parent was the faster."""
    payload: JsonObject = {}
    metadata: JsonObject = {}
    for parent in options.parents:
        if parent in group["payloads"]:
            payload[parent] = group["payloads"][parent]
            metadata |= group["metadata"].get(parent, {})
    return payload, metadata


def _incomplete(groups: Groups, options: JoinOptions) -> Output:
    group = groups.give_up_oldest()
    key, missing = group["key"], groups.missing_from(group)
    if not options.routes_incomplete:
        raise BadInput(
            f"Nothing came from {', '.join(missing)} for the key {quoted(key)}; to go on without "
            f"it, add an edge from the port {_INCOMPLETE}"
        )
    payload, metadata = _merged(group, options)
    return Output(payload, _INCOMPLETE, metadata | {"join.key": key, "join.missing": missing})
