"""A plugin for the soaked server, which tells what cannot be seen from outside its process."""

import gc
import sys

import trio

from yukta.model import JsonObject, Message
from yukta.plugin import Context, NoOptions, processor


@processor("CENSUS", effect="none")
async def census(message: Message, options: NoOptions, context: Context) -> JsonObject:
    """Counts tasks, and the objects that a collection does not free."""
    gc.collect()
    root = trio.lowlevel.current_root_task()
    assert root is not None
    return {"tasks": _tasks_from(root), "live objects": sys.getallocatedblocks()}


def _tasks_from(task: trio.lowlevel.Task) -> int:
    children = (child for nursery in task.child_nurseries for child in nursery.child_tasks)
    return 1 + sum(map(_tasks_from, children))
