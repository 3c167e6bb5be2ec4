"""Named moments in the engine's work, at which a test can crash it, stop it or make it fail."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias, get_args

FaultPoint: TypeAlias = Literal[
    "boot.loaded",
    "boot.launched",
    "call.prepared",
    "call.returned",
    "child.started",
    "child.ended",
    "start.admitted",
    "run.parking",
    "run.ending",
    "continuation.copied",
    "continuation.launched",
]
FAULT_POINTS: tuple[FaultPoint, ...] = get_args(FaultPoint)

_watchers: list[Callable[[FaultPoint], None]] = []


def reach(point: FaultPoint) -> None:
    for watch in _watchers:
        watch(point)


@contextmanager
def watching_fault_points(watch: Callable[[FaultPoint], None]) -> Iterator[None]:
    """Call `watch` at each fault point of every engine in the process. It may raise."""
    _watchers.append(watch)
    try:
        yield
    finally:
        _watchers.remove(watch)
