"""The promises, checked against what the world saw and what the operator was shown."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from yukta.model import FAILED_ITSELF, encode_json, without_reserved_keys

from ._operator import Operator
from ._scenario import Scenario
from ._workflows import DEAD_LETTERS
from ._world import Request, Try, World

# All the reasons for which a node may fail. Any other is the engine's own fault.
_CAUSES = ("The service", "ran out", "cut off", "did not happen", "maxIterations")


def check_calls(scenario: Scenario, world: World, operator: Operator) -> Iterator[str]:
    lineages = {path[-1].name: path for path in scenario.lineages()}
    owners: dict[str, Request] = {}
    for request, tries in world.tries.items():
        for each in tries:
            if owners.setdefault(each.key, request) != request:
                yield f"Two calls share a key: {request} and {owners[each.key]}"
        if tries[0].effect == "once":
            by_policy = any(block.repeats_doubts for block in lineages[request.block])
            for count in range(1, len(tries)):
                may_repeat = by_policy or scenario.recovery == "always"
                if fault := _fault_of_repeat(tries[:count], tries[count], may_repeat, operator):
                    yield f"{fault}: {request}"


def _fault_of_repeat(
    earlier: list[Try], repeat: Try, may_repeat: bool, operator: Operator
) -> str | None:
    last = earlier[-1]
    if any(each.took_effect and _is_known(each) for each in earlier):
        return "A call that succeeded was made again"
    said = [
        (ruling.outcome, ruling.time)
        for ruling in operator.rulings
        if ruling.key == last.key and ruling.time < repeat.time
    ]
    lately = {outcome for outcome, time in said if time >= last.time}
    if lately == {"done"}:
        return "A call that was settled as done was made again"
    if not (_is_known(last) or may_repeat or lately):
        return "A call in doubt was repeated unasked"
    denied_at = max((time for outcome, time in said if outcome == "fail"), default=0)
    unknown = [each for each in earlier if each.key == last.key and not _is_known(each)]
    if repeat.key != last.key and any(each.time > denied_at for each in unknown):
        return "A call in doubt was repeated under a new key"
    was_ever_doubted = said or any(not _is_known(each) for each in earlier)
    if repeat.version != last.version and repeat.key == last.key and not was_ever_doubted:
        return "A call that had failed and was changed kept its key"
    return None


def _is_known(made: Try) -> bool:
    """Whether the engine was told what came of it, and had the chance to store that."""
    return made.receipt is not None and made.receipt.was_stored


def check_reports(world: World, operator: Operator) -> Iterator[str]:
    listed = {doubt.call_key for run in operator.runs for doubt in run.in_doubt}
    for request, tries in world.tries.items():
        for each in tries:
            if each.effect == "once" and not _is_known(each) and each.key not in listed:
                yield f"A call that may have happened was never listed in doubt: {request}"
    for run in operator.runs:
        for task in run.tasks:
            error = task.metadata.get("error", "")
            if task.status in FAILED_ITSELF and not any(cause in error for cause in _CAUSES):
                yield f"A node failed through no fault of the world: {task.node_id}: {error}"


def check_results(
    scenario: Scenario, world: World, operator: Operator, calm_world: World, calm: Operator
) -> Iterator[str]:
    """Against the same workflow where nothing went wrong. A policy may set messages aside."""
    assert operator.last is not None
    results, expected = _tally(operator.results), _tally(calm.results)
    effects, expected_effects = _effects(world), _effects(calm_world)
    if extra := results - expected:
        yield f"There are results that an undisturbed run lacks: {[*extra]}"
    if extra := effects - expected_effects:
        yield f"There are effects that an undisturbed run lacks: {[*extra]}"
    missing = {number for number, _ in expected - results}
    missing |= {request.number for request in expected_effects - effects}
    may_set_aside = any(path[-1].sets_aside for path in scenario.lineages())
    # A server that freezes can run out any timeout, with no fault of the service.
    troubled = missing if _may_time_out_frozen(scenario) else _troubled(world, operator)
    if unexplained := missing - (troubled if may_set_aside else set()):
        yield f"The run succeeded without all that follows from the items {sorted(unexplained)}"
    elif missing and not operator.last.failed_messages:
        yield "Messages were set aside, and the run counts none as failed"


def _may_time_out_frozen(scenario: Scenario) -> bool:
    has_timeouts = any(path[-1].element_timeout or path[-1].timeout for path in scenario.lineages())
    return has_timeouts and any(outage.kind == "freeze" for outage in scenario.outages)


def _tally(results: list[Any]) -> Counter[tuple[int, bytes]]:
    return Counter(
        (_number_of(item), encode_json(sorted(without_reserved_keys(item).items())))
        for item in results
        if item.get("aside") != DEAD_LETTERS
    )


def _effects(world: World) -> set[Request]:
    return {each.request for tries in world.tries.values() for each in tries if each.took_effect}


def _troubled(world: World, operator: Operator) -> set[int]:
    """The items for which a call failed or was in doubt."""
    tries = (each for made in world.tries.values() for each in made)
    failed = {each.request.number for each in tries if not (each.took_effect and _is_known(each))}
    return failed | {_number_of(doubt.payload) for run in operator.runs for doubt in run.in_doubt}


def _number_of(item: Any) -> int:
    return int(item["id"].partition(".")[0])
