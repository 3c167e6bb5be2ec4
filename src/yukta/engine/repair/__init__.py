"""A new run that goes on from an ended one."""

from ._call_counts import calls_by_node, calls_of_child
from ._continuation import copy_run
from ._doubts import load_for_repair
from ._edits import downstream, upstream
from ._plan import Plan, Repair, plan_repair

__all__ = [
    "Plan",
    "Repair",
    "calls_by_node",
    "calls_of_child",
    "copy_run",
    "downstream",
    "load_for_repair",
    "plan_repair",
    "upstream",
]
