"""Where the processes of one port leave their meters for each other, in memory that forks share.

Every figure that a scrape shows was first put here, and a replacement counts on from what its
predecessor left. So a sum never goes down, whichever process is scraped and whichever has died.
"""

import logging
import mmap
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, json

_ROOM = 8 * 2**20  # For one process's meters. Only the pages that are written take memory.
_WRITES, _SIZES = 0, 1  # Places in a header, which has a size for each of the two copies.
_HEADER = 3

log = logging.getLogger("yukta.server")


class Family(Struct, array_like=True):
    """One meter. A sample has a suffix to the meter's name, labels and a value."""

    name: str
    doc: str
    kind: Literal["counter", "gauge", "histogram"]
    samples: list[tuple[str, dict[str, str], float | None]]  # JSON has null for an infinity.


_decode = json.Decoder(list[Family]).decode


def added_up(families: Iterable[Family]) -> list[Family]:
    """One family for each name, with one sample for each suffix and set of labels."""
    firsts: dict[str, Family] = {}
    sums: dict[str, dict[tuple[str, frozenset[tuple[str, str]]], float]] = {}
    for family in families:
        firsts.setdefault(family.name, family)
        totals = sums.setdefault(family.name, {})
        for suffix, labels, value in family.samples:
            key = (suffix, frozenset(labels.items()))
            totals[key] = totals.get(key, 0) + (value or 0)
    return [
        Family(name, first.doc, first.kind, [(s, dict(ls), v) for (s, ls), v in sums[name].items()])
        for name, first in firsts.items()
    ]


class MeterBoard:
    """A process writes its two copies in turn, so no reader waits for one that is frozen."""

    def __init__(self, processes: int) -> None:
        self._headers = [memoryview(mmap.mmap(-1, 8 * _HEADER)).cast("q") for _ in range(processes)]
        self._copies = [(mmap.mmap(-1, _ROOM), mmap.mmap(-1, _ROOM)) for _ in range(processes)]

    def write(self, index: int, families: list[Family]) -> None:
        header, data = self._headers[index], json.encode(families)
        if len(data) > _ROOM:
            log.warning("The meters of this process have too many labels, and are not updated")
            return
        spare = (header[_WRITES] + 1) % 2
        self._copies[index][spare][: len(data)] = data
        header[_SIZES + spare] = len(data)
        header[_WRITES] += 1

    def read(self, index: int) -> list[Family]:
        header = self._headers[index]
        while writes := header[_WRITES]:
            data = self._copies[index][writes % 2][: header[_SIZES + writes % 2]]
            if header[_WRITES] == writes:
                return _decode(data)
        return []

    def read_all(self) -> list[Family]:
        return [family for index in range(len(self._headers)) for family in self.read(index)]
