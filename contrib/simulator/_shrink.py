"""Makes a failing scenario as small as it can be while it fails in the same way."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ._scenario import Scenario
from ._simulation import simulate

_ORDERS_TRIED = 3  # A smaller scenario may need another order of tasks to fail.


def shrink(scenario: Scenario) -> Scenario:
    """After a success it goes on from the same place, and stops after a whole round with none."""
    wanted, place, misses = _kind_of_failure(scenario), 0, 0
    while misses < len(candidates := [*_simpler(msgspec.to_builtins(scenario))]):
        simpler = candidates[place % len(candidates)]
        orders = (
            msgspec.convert(simpler | {"seed": scenario.seed + step}, Scenario)
            for step in range(_ORDERS_TRIED)
        )
        if found := next((each for each in orders if _kind_of_failure(each) == wanted), None):
            scenario, misses = found, 0
        else:
            place, misses = place + 1, misses + 1
    return scenario


def _kind_of_failure(scenario: Scenario) -> str | None:
    """Its first words, without the names and numbers that differ from one scenario to the next."""
    violations = simulate(scenario).violations
    return violations[0].partition(":")[0] if violations else None


def _simpler(value: Any) -> Iterator[Any]:
    """The value with one part left out, put back to its default, or made simpler itself."""
    if isinstance(value, list):
        for place, part in enumerate(value):
            inner = part.get("body", []) if isinstance(part, dict) else []
            for replacement in ([], *[inner] * bool(inner), *([each] for each in _simpler(part))):
                yield [*value[:place], *replacement, *value[place + 1 :]]
    elif isinstance(value, dict):
        for key, part in value.items():
            if key in ("items", "times") and part > 1:
                yield value | {key: part - 1}
            elif isinstance(part, list):
                is_required = key == "body" and value["kind"] == "loop"
                for simpler in _simpler(part):
                    if not is_required or [each["kind"] for each in simpler] == [part[0]["kind"]]:
                        yield value | {key: simpler}
            elif key not in ("seed", "kind", "name", "block", "item", "point", "times", "after"):
                yield {name: kept for name, kept in value.items() if name != key}
