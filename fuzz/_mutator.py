"""Changes to an input's JSON that keep it JSON. Changed bytes seldom get past the decoder."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

_ODD_VALUES: list[Any] = [
    *(None, True, False, 0, -1, 1, 2**31, 2**63, -(2**63) - 1, 10**400, -0.0, 0.5, 1e308, 5e-324),
    *("", " ", "\0", "\ud800", "\U0001f600", "\u0663", "\u00b2", "a" * 300, "9" * 30, "${payload}"),
    *([], {}, [[]], [None], {"": None}),
]


class Mutator:
    """For libFuzzer. `mutate_bytes` is its own mutation, and `words` are those of the format."""

    def __init__(self, mutate_bytes: Callable[[bytes, int], bytes], words: Sequence[str]) -> None:
        self._mutate_bytes = mutate_bytes
        self._words = words

    def __call__(self, data: bytes, max_size: int, seed: int) -> bytes:
        random = Random(seed)
        head = re.split(rb"[\[{]", data, maxsplit=1)[0]
        try:
            root = [json.loads(data.removeprefix(head))]
        except (ValueError, RecursionError):
            root = []
        if not root or random.random() < 0.25:
            return self._mutate_bytes(data, max_size)
        self._change(list(_places(root)), random)
        return (head + json.dumps(root[0] if root else {}).encode())[:max_size]

    def _change(self, places: list[tuple[Any, Any]], random: Random) -> None:
        (holder, key), (other, other_key) = random.choices(places, k=2)
        old, borrowed = holder[key], json.loads(json.dumps(other[other_key]))
        new = random.choice([random.choice(_ODD_VALUES), random.choice(self._words), borrowed])
        if random.random() < 0.1:
            del holder[key]
        elif random.random() < 0.4:
            holder[key] = new
        elif isinstance(old, dict):
            old[random.choice(self._words)] = new
        elif isinstance(old, list):
            old.append(new)
        elif isinstance(old, str):
            changed = self._mutate_bytes(old.encode(errors="replace"), len(old) + 64)
            holder[key] = changed.decode(errors="replace")
        else:
            holder[key] = random.choice(_ODD_VALUES)


def _places(holder: Any) -> Iterator[tuple[Any, Any]]:
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
