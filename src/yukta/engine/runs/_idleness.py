"""Whether a tree of runs only waits, and until when.

It does if each of its tasks is blocked where only a command or a stored time can end the wait, and
a replay would bring every call back to the same place unseen. The tasks are counted when someone
asks, so a run that never waits pays nothing for this.
"""

import math

import trio

from yukta.engine.node import LiveNode
from yukta.model import now

from ._run import Run


def idle_until(root: Run) -> float | None:
    """On Trio's clock, or `None` if it is not idle."""
    family = list(root.family())
    if root.task is None or not all(map(_is_steady, family)):
        return None
    nodes = [node for run in family for node in run.nodes.values()] if root.has_begun else []
    blocked = root.has_slot.statistics().tasks_waiting + sum(node.blocked_tasks for node in nodes)
    if blocked != _tasks_not_waiting_for_others(root.task) or not all(map(_replays_unseen, nodes)):
        return None
    groups = [group for run in family for group in (run.deadlines, run.callers_clocks)]
    clocks = [clock for group in (*groups, *(n.clocks for n in nodes)) for clock in group.clocks]
    timers = [time for node in nodes for time in node.timers.values()]
    if root.open_waits and not root.has_begun:  # They expire on time, with a slot or without.
        waits = (wait for run in family for n in run.nodes.values() for wait in n.waits.values())
        left = [wait.note.expires_at - now() for wait in waits if wait.note.left is None]
        timers += [trio.current_time() + seconds for seconds in left]
    return min([*timers, *(clock.due for clock in clocks)], default=math.inf)


def _is_steady(run: Run) -> bool:
    ending = run.termination
    is_ending = ending.verdict or ending.is_halted or ending.ends_by < math.inf
    return not (is_ending or run.is_draining or run.record.detail.hold_reasons)


def _replays_unseen(node: LiveNode) -> bool:
    state, plugin = node.state, node.plugin
    if not (
        node.services.store.durable or node.is_terminal or node.outbox.feed.end == state.emitted
    ):
        return False  # A store in memory has not kept all its output.
    if state.has_ended:
        return True
    if node.verdict or node.ends_by < math.inf:
        return False
    if plugin.type.takes_stream:  # A plugin may keep more in its variables than in its state.
        return plugin.type.is_built_in or not (state.settled or state.in_hand)
    calls = node.in_flight.values()
    return all(effect == "none" and not activity.prevents_parking for effect, activity in calls)


def _tasks_not_waiting_for_others(root: trio.lowlevel.Task) -> int:
    count, tasks = 0, [root]
    while tasks:
        nurseries = (task := tasks.pop()).child_nurseries
        count += not (nurseries and nurseries[-1].child_tasks and _is_leaving_a_nursery(task))
        tasks += [child for nursery in nurseries for child in nursery.child_tasks]
    return count


def _is_leaving_a_nursery(task: trio.lowlevel.Task) -> bool:
    nursery_exit = type(trio.open_nursery()).__aexit__.__code__
    return any(frame.f_code is nursery_exit for frame, _ in task.iter_await_frames())
