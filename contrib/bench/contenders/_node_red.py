"""Node-RED with function nodes, which are faster than change nodes, and with no editor.

One request starts the stream and is answered with all its results.
"""

import http.client
import itertools
import json
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from contrib.postgres import free_port

from ._workload import BATCH_SIZE, STEPS, Figures, Job

SETTINGS = {
    "uiHost": "127.0.0.1",
    "httpAdminRoot": False,
    "telemetry": {"enabled": False, "updateNotification": False},
    # Hands a message straight to the next node, without a turn of the event loop in between.
    "runtimeSyncDelivery": True,
}
SOURCE = f"""
const count = Number(msg.payload.count);
flow.set("job", {{count, request: msg, results: []}});
for (let first = 0; first < count; first += {BATCH_SIZE}) {{
    const batch = [];
    for (let n = first; n < Math.min(first + {BATCH_SIZE}, count); n++) {{
        batch.push({{payload: {{n, name: "Ada"}}}});
    }}
    node.send([batch], false);
    await new Promise(resolve => setTimeout(resolve));
}}
"""
STEP = "msg.payload = {n: msg.payload.n + 1, name: msg.payload.name}; return msg;"
SINK = """
const job = flow.get("job");
if (job.results.push(msg.payload) === job.count) {
    job.request.payload = job.results;
    return job.request;
}
"""


def stream(count: int) -> Figures:
    functions = [{"type": "function", "func": code} for code in (SOURCE, *[STEP] * STEPS, SINK)]
    request = {"type": "http in", "method": "get", "url": "/stream"}
    with _serving([request, *functions, {"type": "http response"}]) as port:
        for job in Job.warm_up_then_measured(count):
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", f"/stream?count={job.count}")
                figures = job.finish(json.load(connection.getresponse()))
    return figures


@contextmanager
def _serving(chain: list[dict[str, Any]]) -> Iterator[int]:
    """Run these nodes, each wired to the next, and give the port."""
    nodes = [{**node, "id": f"n{place}", "z": "tab"} for place, node in enumerate(chain)]
    for node, following in itertools.pairwise(nodes):
        node.update(outputs=1, wires=[[following["id"]]])
    Path("flows.json").write_text(json.dumps([{"id": "tab", "type": "tab"}, *nodes]))
    Path("settings.js").write_text(f"module.exports = {json.dumps(SETTINGS)}")
    port = free_port()
    command = ["node-red", f"--userDir={Path.cwd()}", f"--port={port}", "flows.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any("Started flows" in line for line in server.stdout or ()):
                raise RuntimeError("Node-RED ended before its flows had started")
            yield port
        finally:
            server.kill()
