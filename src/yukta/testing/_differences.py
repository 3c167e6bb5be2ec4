"""Where two JSON values differ, each difference at its own path."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest

import attrs
from msgspec import json

from yukta.model import Json, Problem, Steps, encode_json, extend_path

_LONGEST_SHOWN = 300
_LEAD_IN = 40
_ABSENT = object()
_encode_sorted = json.Encoder(order="sorted", decimal_format="number").encode


@attrs.frozen
class Comparison:
    """With `subset`, an object may have more keys. `any_order` is for the outermost list."""

    subset: bool = False
    any_order: bool = False

    def of_lists(self, expected: list[Json], actual: list[Json], path: str) -> Iterator[Problem]:
        if self.any_order:
            actual = self._arranged_like(expected, actual)
        for steps, *values in self._of(expected, actual):
            yield mismatch(extend_path(path, *steps), *values)

    def _of(
        self, expected: Json, actual: Json, steps: Steps = ()
    ) -> Iterator[tuple[Steps, Json, Json]]:
        if isinstance(expected, dict) and isinstance(actual, dict):
            for key in expected if self.subset else expected | actual:
                pair = expected.get(key, _ABSENT), actual.get(key, _ABSENT)
                yield from self._of(*pair, (*steps, key))
        elif isinstance(expected, list) and isinstance(actual, list):
            for index, pair in enumerate(zip_longest(expected, actual, fillvalue=_ABSENT)):
                yield from self._of(*pair, (*steps, index))
        elif expected != actual or isinstance(expected, bool) != isinstance(actual, bool):
            yield steps, expected, actual

    def _arranged_like(self, expected: list[Json], actual: list[Json]) -> list[Json]:
        """Each item opposite one that it matches, as far as that goes, and the rest in the gaps."""
        holders: dict[int, int] = {}  # The expected item that each actual one is paired with.
        same = defaultdict[bytes, list[int]](list)
        for index, item in enumerate(actual):
            same[_encode_sorted(item)].append(index)
        for wanted, item in enumerate(expected):
            if twins := same[_encode_sorted(item)]:
                holders[twins.pop()] = wanted

        def pair(wanted: int, tried: set[int]) -> bool:
            # A loose expectation may hold the only item that suits a stricter one; it then moves.
            for index in sorted(range(len(actual)), key=holders.__contains__):
                if index not in tried and not any(self._of(expected[wanted], actual[index])):
                    tried.add(index)
                    if index not in holders or pair(holders[index], tried):
                        holders[index] = wanted
                        return True
            return False

        for wanted in sorted(set(range(len(expected))) - set(holders.values())):
            pair(wanted, set())
        paired = {wanted: actual[index] for index, wanted in holders.items()}
        rest = (item for index, item in enumerate(actual) if index not in holders)
        places = range(len(expected))
        return [*(paired[at] if at in paired else next(rest, _ABSENT) for at in places), *rest]


def mismatch(path: str, expected: Json, actual: Json) -> Problem:
    """Long values are shown from just before the place where they part."""
    texts = [
        "nothing" if value is _ABSENT else encode_json(value).decode()
        for value in (expected, actual)
    ]
    alike = next((at for at, (a, b) in enumerate(zip_longest(*texts)) if a != b), 0)
    start = alike - _LEAD_IN if alike > _LONGEST_SHOWN - _LEAD_IN else 0
    end = start + _LONGEST_SHOWN
    wanted, found = ("..." * bool(start) + t[start:end] + "..." * (len(t) > end) for t in texts)
    return Problem(path, f"expected {wanted}, got {found}")
