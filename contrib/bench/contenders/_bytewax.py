"""Bytewax with one worker and no recovery, fed by a source that hands over whole batches."""

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.testing import TestingSink, run_main

from ._workload import STEPS, Figures, Job, Payload, batches, bump


class Batches(DynamicSource[Payload], StatelessSourcePartition[Payload]):
    def __init__(self, count: int) -> None:
        self._batches = batches(count)

    def build(self, step_id: str, worker_index: int, worker_count: int) -> "Batches":
        return self

    def next_batch(self) -> list[Payload]:
        return next(self._batches)


def stream(count: int) -> Figures:
    for job in Job.warm_up_then_measured(count):
        results: list[Payload] = []
        flow = Dataflow("bench")
        messages = op.input("source", flow, Batches(job.count))
        for number in range(STEPS):
            messages = op.map(f"step{number}", messages, bump)
        op.output("sink", messages, TestingSink(results))
        run_main(flow)  # type: ignore[no-untyped-call]
        figures = job.finish(results)
    return figures
