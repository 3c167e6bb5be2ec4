"""Keeping or removing parts of a JSON value by dotted path.

A path goes through a list to each of its elements, and also finds a key that has dots of its own,
so that a field to be removed cannot hide in either.
"""

from collections.abc import Iterable, Iterator

from yukta.model import BadInput, Json, JsonObject, quoted


class Paths:
    """Dotted paths, as a tree."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._ending: str | None = None  # The path that ends here.
        self._below: dict[str, Paths] = {}
        for path in paths:
            branch = self
            for key in path.split("."):
                branch = branch._below.setdefault(key, Paths())
            branch._ending = path
        self.all = list(self._endings())

    def remove_from(self, value: Json) -> Json:
        if isinstance(value, list):
            return [self.remove_from(item) for item in value]
        if not isinstance(value, dict):
            return value
        kept = {}
        for key, item in value.items():
            if (branch := self._follow(key)) is None:
                kept[key] = item
            elif branch._ending is None:
                kept[key] = branch.remove_from(item)
        return kept

    def pick_from(self, value: Json, found: set[str]) -> JsonObject:
        """Only the parts that the paths name. The paths that led somewhere are added to `found`."""
        picked = {}
        for key, item in value.items() if isinstance(value, dict) else ():
            if (branch := self._follow(key)) is None:
                continue
            if branch._ending is not None or item == []:
                picked[key] = item
                found.update(branch._endings())
            elif isinstance(item, list):
                if any(parts := [branch.pick_from(element, found) for element in item]):
                    picked[key] = parts
            elif part := branch.pick_from(item, found):
                picked[key] = part
        return picked

    def _follow(self, key: str) -> "Paths | None":
        if "." not in key:
            return self._below.get(key)
        branch: Paths | None = self
        for part in key.split("."):
            if branch is not None and branch._ending is None:
                branch = branch._below.get(part)
        return branch

    def _endings(self) -> Iterator[str]:
        if self._ending is not None:
            yield self._ending
        else:
            for branch in self._below.values():
                yield from branch._endings()


def flatten(nested: JsonObject) -> JsonObject:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`. Lists and empty objects stay as they are."""
    flat = {}
    for key, value in _leaves(nested, ""):
        if key in flat:
            raise BadInput(f"Two fields would both be flattened to {quoted(key)}")
        flat[key] = value
    return flat


def _leaves(nested: JsonObject, prefix: str) -> Iterator[tuple[str, Json]]:
    for key, value in nested.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
