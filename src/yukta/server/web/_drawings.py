"""Workflows as pictures: boxes, ports and curves, made once for each definition."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import trio
from cachetools import LRUCache

from yukta import service as ops
from yukta.model import Edge, Node, Workflow
from yukta.plugin import KeyedLock
from yukta.service import Invocation

from ._layout import COLUMN, Layout, Pair, Point, lay_out

WIDTH, HEIGHT = COLUMN - 32, 56

_NODES_CACHED = 20_000
_LETTER = 6.2  # Of a port's label.


class Port(NamedTuple):
    """`x` is from the left of its node, and `room` is how many letters its label may have."""

    name: str
    x: int
    room: int
    is_used: bool
    leads_right: bool  # So its label is on the left.


class Box(NamedTuple):
    """A node and its top left corner."""

    node: Node
    category: str
    x: int
    y: int
    ports: list[Port]


class Drawing(NamedTuple):
    """Boxes are by node id and in reading order. Each edge has an SVG path."""

    workflow: Workflow
    boxes: dict[str, Box]
    curves: list[tuple[Edge, str]]


class Drawings:
    """Layouts are kept by shape as well, so that editing a node's options moves nothing."""

    def __init__(self) -> None:
        self._drawings = LRUCache[str, Drawing](_NODES_CACHED, lambda each: len(each.boxes))
        self._layouts = LRUCache[tuple[int, tuple[Pair, ...]], Layout](
            _NODES_CACHED, lambda each: len(each.centres)
        )
        self._turns = KeyedLock()
        self._one_process = trio.Lock()

    async def saved(
        self, call: Invocation, content_hash: str, read: Callable[[], Awaitable[Workflow]]
    ) -> Drawing:
        """The caller has had the hash from an operation, and so may see the definition."""
        async with self._turns.take(content_hash):
            if (drawing := self._drawings.get(content_hash)) is None:
                workflow = await read()
                ports = await ops.list_ports(call, workflow=workflow)
                drawing = self._drawings[content_hash] = await self.draft(call, workflow, ports)
            return drawing

    async def draft(
        self, call: Invocation, workflow: Workflow, ports: dict[str, list[str]]
    ) -> Drawing:
        """Its node ids are distinct, and its edges are between them."""
        numbers = {node.node_id: number for number, node in enumerate(workflow.nodes)}
        pairs = tuple(sorted({(numbers[e.source], numbers[e.target]) for e in workflow.edges}))
        async with self._one_process:
            if (layout := self._layouts.get((len(numbers), pairs))) is None:
                layout = self._layouts[len(numbers), pairs] = await lay_out(len(numbers), pairs)
        categories = {each.type: str(each.category) for each in await ops.list_plugins(call)}
        return await trio.to_thread.run_sync(_draw, workflow, numbers, layout, ports, categories)


def _draw(
    workflow: Workflow,
    numbers: Mapping[str, int],
    layout: Layout,
    ports: Mapping[str, Sequence[str]],
    categories: Mapping[str, str],
) -> Drawing:
    routes: dict[Edge, list[Point]] = {}
    headings = defaultdict[str, dict[str, list[int]]](lambda: defaultdict(list))
    for edge in workflow.edges:
        pair = numbers[edge.source], numbers[edge.target]
        routes[edge] = [*layout.bends.get(pair, ()), layout.centres[pair[1]]]
        headings[edge.source][edge.source_port].append(routes[edge][0][0])
    boxes = []
    for node in workflow.nodes:
        x, y = layout.centres[numbers[node.node_id]]
        outlets = _ports(ports.get(node.node_id, ()), headings[node.node_id], x)
        category = categories.get(node.type, "UNKNOWN")
        boxes.append(Box(node, category, x - WIDTH // 2, y - HEIGHT // 2, outlets))
    by_id = {box.node.node_id: box for box in sorted(boxes, key=lambda box: (box.y, box.x))}
    curves = [(edge, _curve(by_id[edge.source], edge, route)) for edge, route in routes.items()]
    return Drawing(workflow, by_id, curves)


def _ports(offered: Sequence[str], headings: Mapping[str, list[int]], middle: int) -> list[Port]:
    """In the order of where their edges lead, so that these do not cross; unused ones last."""
    targets = {name: sum(xs) / len(xs) - middle + WIDTH / 2 for name, xs in headings.items()}
    unused = [name for name in offered if name not in targets]
    pitch = WIDTH / max(1, len(targets))
    ports = []
    for place, name in enumerate(sorted(targets, key=targets.__getitem__)):
        x = pitch * (place + 0.5)
        ports.append(Port(name, round(x), _letters(pitch), True, targets[name] > x))
    start = ports[-1].x if ports else 0
    pitch = (WIDTH - start) / (len(unused) + 1)
    for place, name in enumerate(unused, 1):
        ports.append(Port(name, round(start + pitch * place), _letters(pitch + 16), False, False))
    return ports


def _letters(width: float) -> int:
    return int((width - 10) / _LETTER)


def _curve(source: Box, edge: Edge, route: list[Point]) -> str:
    """It runs straight down through each row that it passes, and bends between rows."""
    port = next(port for port in source.ports if port.name == edge.source_port)
    half = HEIGHT // 2
    stops = [(source.x + port.x, source.y + half), *route]
    path = [f"M{stops[0][0]} {stops[0][1]}"]
    for (x, y), (next_x, next_y) in pairwise(stops):
        leaves, arrives = y + half, next_y - half - 6
        pull = max(half, (arrives - leaves) // 2)
        path.append(f"V{leaves}C{x} {leaves + pull} {next_x} {arrives - pull} {next_x} {arrives}")
    return "".join(path)
