"""Temporal's development server on a SQLite file, with the worker in the client's process.

Starts and activities are dispatched eagerly. Steps are ordinary activities: a local activity is
not recorded before the next one begins, so a crash would repeat finished steps.
"""

import asyncio
import shutil
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from ._processes import own_function, start_and_idle, stay_ready
from ._workload import STEPS, Figures, Payload, Runs, bump

QUEUE = "bench"
SERVER_ARGUMENTS = [
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    "--dynamic-config-value=frontend.enableServerVersionCheck=false",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    "--dynamic-config-value=system.enableEagerWorkflowStart=true",
    "--dynamic-config-value=matching.numTaskqueueReadPartitions=1",
    "--dynamic-config-value=matching.numTaskqueueWritePartitions=1",
    # At the default of 20, each step of a lone run waits 50 ms to be noticed.
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=10000",
]


@activity.defn
async def step(state: Payload) -> Payload:
    return bump(state)


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, state: Payload) -> Payload:
        for _ in range(STEPS):
            state = await workflow.execute_activity(
                step, state, start_to_close_timeout=timedelta(seconds=30)
            )
        return state


def runs(in_flight: int) -> Figures:
    async def measure() -> Figures:
        async def run(start: Payload) -> Payload:
            result: Payload = await client.execute_workflow(
                Chain.run, start, id=uuid.uuid4().hex, task_queue=QUEUE, request_eager_start=True
            )
            return result

        async with _server_and_worker() as client:
            for runs in Runs.warm_up_then_measured():
                await asyncio.gather(*(runs.work_async(run) for _ in range(in_flight)))
        return runs.figures()

    return asyncio.run(measure())


def start_up() -> Figures:
    return start_and_idle(own_function("temporal", "idle"))


def idle() -> None:
    async def stay() -> None:
        async with _server_and_worker():
            await asyncio.to_thread(stay_ready)

    asyncio.run(stay())


@asynccontextmanager
async def _server_and_worker() -> AsyncIterator[Client]:
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=shutil.which("temporal"),
        dev_server_database_filename="temporal.sqlite",
        dev_server_log_level="never",
        dev_server_extra_args=SERVER_ARGUMENTS,
    )
    async with (
        server,
        Worker(
            server.client,
            task_queue=QUEUE,
            workflows=[Chain],
            activities=[step],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ),
    ):
        yield server.client
