"""Streams FOLDER/lines durably into a slow sink, and prints what arrived and the peak memory."""

import json
import resource
import sys
from hashlib import sha256
from pathlib import Path

import trio

import yukta
from tests.support.workflows import chain, node, run

arrived = sha256()


@yukta.processor("SLOW", effect="once")
async def slow(message, options, context):
    await trio.sleep(0.005)  # Far longer than reading a batch takes.
    arrived.update("".join(f"{line}\n" for line in message.payload["items"]).encode())
    return message.payload["count"]


def peak_memory():
    """Linux's `ru_maxrss` starts from that of the parent process, which would hide any growth."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


async def main(folder):
    workflow = chain(
        node("read", "FILE_READ", baseDir=folder, path="lines", format="lines"),
        node("batch", "AGGREGATE", size=2000),
        node("sink", slow),
    )
    outcome = await run(workflow, plugins=[slow], data_dir=Path(folder, "state"))
    report = {"lines": sum(outcome.results), "digest": arrived.hexdigest(), "peak": peak_memory()}
    print(json.dumps(report))


if __name__ == "__main__":
    trio.run(main, sys.argv[1])
