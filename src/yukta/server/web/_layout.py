"""Where nodes go, top to bottom, and where edges bend. Nodes are numbers from 0."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, TypeAlias

import trio

from yukta.model import Json, decode_json, encode_json

Pair: TypeAlias = tuple[int, int]
Point: TypeAlias = tuple[int, int]

COLUMN, ROW = 288, 108

_SCRIPT = Path(__file__).with_name("_sugiyama.py")
_MOST_BENDS = 3000  # The work grows with them, and 2000 edges can have half a million.
_MOST_TO_POLISH = 150


class Layout(NamedTuple):
    """The centres of the nodes, and the points that edges pass in the rows between their ends."""

    centres: dict[int, Point]
    bends: dict[Pair, list[Point]]


async def lay_out(count: int, pairs: Sequence[Pair]) -> Layout:
    """Edges that close a cycle, and the longest if there are too many, are given no bends."""
    routed = await trio.to_thread.run_sync(_routable, count, pairs)
    joined = sorted({node for pair in routed for node in pair})
    numbers = {node: number for number, node in enumerate(joined)}
    arguments = {
        "edges": [(numbers[source], numbers[target]) for source, target in routed],
        "vertex_spacing": COLUMN,
        "ranking_type": "minimize" if len(routed) == len(pairs) else "up",
        "transpose": len(routed) <= _MOST_TO_POLISH,
        "check_layout": False,
    }
    parts = []
    if routed:
        command = [sys.executable, "-P", str(_SCRIPT)]
        done = await trio.run_process(command, stdin=encode_json(arguments), capture_stdout=True)
        parts = decode_json(done.stdout)
    return await trio.to_thread.run_sync(_side_by_side, count, joined, parts)


def _routable(count: int, pairs: Sequence[Pair]) -> list[Pair]:
    parents: dict[int, list[int]] = {node: [] for node in range(count)}
    for source, target in pairs:
        parents[target].append(source)
    order = list(parents)
    with suppress(CycleError):  # Only a draft can have one. It keeps the order of its text.
        order = list(TopologicalSorter(parents).static_order())
    rows: dict[int, int] = {}
    bends: dict[Pair, int] = {}
    for node in order:
        above = [parent for parent in parents[node] if parent in rows]
        rows[node] = 1 + max((rows[parent] for parent in above), default=0)
        bends |= {(parent, node): rows[node] - rows[parent] - 1 for parent in above}
    shortest = sorted(bends, key=bends.__getitem__)
    totals = accumulate(bends[pair] for pair in shortest)
    return [pair for pair, total in zip(shortest, totals, strict=True) if total <= _MOST_BENDS]


def _side_by_side(count: int, joined: list[int], parts: Json) -> Layout:
    """Each connected part comes with an origin of its own, and with y pointing up."""
    layout, left = Layout({}, {}), 0
    for positions, _, _, steps in sorted(parts, key=lambda part: min(part[0])):
        xs, ys = zip(*(point for _, point in positions), strict=True)
        shift, top = left - min(xs), max(ys)
        points = {n: (round(x + shift), round((top - y) / COLUMN) * ROW) for n, (x, y) in positions}
        layout.centres.update({joined[n]: points[n] for n in points if n < len(joined)})
        layout.bends.update(_bends(joined, points, steps))
        left = round(max(xs) + shift) + COLUMN
    lone = [node for node in range(count) if node not in layout.centres]
    layout.centres.update({node: (left, row * ROW) for row, node in enumerate(lone)})
    return layout


def _bends(
    joined: list[int], points: dict[int, Point], steps: list[Pair]
) -> dict[Pair, list[Point]]:
    """The library breaks a long edge into steps, between stand-ins numbered after the nodes."""
    following = defaultdict(list)
    for source, target in steps:
        following[source].append(target)
    bends = {}
    for source, target in steps:
        if source < len(joined):
            passed = []
            while target >= len(joined):
                passed.append(points[target])
                [target] = following[target]
            bends[joined[source], joined[target]] = passed
    return bends
