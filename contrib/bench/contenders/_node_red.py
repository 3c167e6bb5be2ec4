"""Node-RED with function nodes, which are faster than change nodes, and with no editor.

One request starts a stream and is answered with all its results.
"""

import http.client
import itertools
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from contrib.postgres import free_port

from ._http import RUN_PATH, runs_over_http
from ._processes import Launch, running, start_and_idle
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
    with _serving("get", "/stream", SOURCE, *[STEP] * STEPS, SINK) as port:
        for job in Job.warm_up_then_measured(count):
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", f"/stream?count={job.count}")
                figures = job.finish(json.load(connection.getresponse()))
    return figures


def rest(connections: int) -> Figures:
    with _serving("post", RUN_PATH, *[STEP] * STEPS) as port:
        return runs_over_http(port, connections)


def start_up() -> Figures:
    return start_and_idle(_launch(free_port(), "post", RUN_PATH, *[STEP] * STEPS))


@contextmanager
def _serving(method: str, url: str, *functions: str) -> Iterator[int]:
    with running(_launch(port := free_port(), method, url, *functions)):
        yield port


def _launch(port: int, method: str, url: str, *functions: str) -> Launch:
    """A flow that passes a request through these functions, and answers with what comes out."""
    chain: list[dict[str, Any]] = [
        {"type": "http in", "method": method, "url": url},
        *({"type": "function", "func": code} for code in functions),
        {"type": "http response"},
    ]
    nodes = [{**node, "id": f"n{place}", "z": "tab"} for place, node in enumerate(chain)]
    for node, following in itertools.pairwise(nodes):
        node.update(outputs=1, wires=[[following["id"]]])
    Path("flows.json").write_text(json.dumps([{"id": "tab", "type": "tab"}, *nodes]))
    Path("settings.js").write_text(f"module.exports = {json.dumps(SETTINGS)}")
    options = [f"--userDir={Path.cwd()}", f"--port={port}", str(Path.cwd() / "flows.json")]
    return Launch(["node-red", *options], "Started flows")
