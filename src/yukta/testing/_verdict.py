"""What happened, held against what a case expects."""

from collections.abc import Iterator

from yukta.model import Problem, Status, extend_path

from ._differences import Comparison, mismatch
from ._format import Expected, ExpectedNode
from ._plan import Plan
from ._trial import Trial


def failures(plan: Plan, trial: Trial) -> Iterator[Problem]:
    expected, path = plan.case.expect, plan.place("expect")
    yield from _of_ending(expected, trial, path)
    yield from trial.problems
    if expected.results is not None:
        comparison = Comparison(expected.subset, expected.any_order)
        yield from comparison.of_lists(expected.results, trial.results, f"{path}.results")
    for name, node in expected.nodes.items():
        comparison = Comparison(
            expected.subset if node.subset is None else node.subset,
            expected.any_order if node.any_order is None else node.any_order,
        )
        usual_name, place = plan.name(plan.address(name)), extend_path(path, "nodes", name)
        yield from _of_node(node, trial, usual_name, comparison, place)


def _of_ending(expected: Expected, trial: Trial, path: str) -> Iterator[Problem]:
    status = expected.status or (Status.SUCCESS if expected.error is None else trial.status)
    if trial.status is not status:
        because = f": {trial.error}" if trial.error else ""
        yield Problem(f"{path}.status", f"expected {status}, got {trial.status}{because}")
    if expected.error is not None and (trial.error is None or expected.error not in trial.error):
        yield mismatch(f"{path}.error", expected.error, trial.error)


def _of_node(
    expected: ExpectedNode, trial: Trial, name: str, comparison: Comparison, path: str
) -> Iterator[Problem]:
    status, inputs = trial.statuses.get(name), trial.inputs[name]
    if expected.status not in (None, status):
        found = status or "no run of its workflow"
        yield Problem(f"{path}.status", f"expected {expected.status}, got {found}")
    if expected.calls not in (None, len(inputs)):
        yield mismatch(f"{path}.calls", expected.calls, len(inputs))
    if expected.inputs is not None:
        yield from comparison.of_lists(expected.inputs, inputs, f"{path}.inputs")
    if expected.options is not None:
        yield from comparison.of_lists(expected.options, trial.options[name], f"{path}.options")
