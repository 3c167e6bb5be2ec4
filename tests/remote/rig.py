"""A server with pools, and short ways to place nodes on them."""

from contextlib import ExitStack, contextmanager
from itertools import count

from contrib import pools
from tests.remote import plugins
from tests.support.server import Server, eventually
from tests.support.workflows import SESSION, chain, node, session
from yukta.plugin import NodeType

TOKEN = "the-workers-token"
OWN_TYPES = [value.name for value in vars(plugins).values() if isinstance(value, NodeType)]


def placed(node_id, node_type, pool, engine=None, **config):
    engine = dict(engine or {})
    return node(node_id, node_type, engine={"placement": {"pool": pool}} | engine, **config)


class Rig:
    """Each run is of a session of its own, so tests can share a server."""

    _numbers = count()  # Shared, since two servers may have one store.

    def __init__(self, folder, *flags, verify=True):
        self.folder = folder
        self.server = Server(
            folder / "server",
            *flags,
            plugins=[plugins.__name__],
            env={"YUKTA_WORKERS_TOKEN": TOKEN, "YUKTA_SECRET_KEY": "hunter2-hunter2"},
            verify=verify,
        )
        self._sessions = {}

    def __enter__(self):
        self.server.start()
        return self

    def __exit__(self, *_):
        self.server.kill()

    def launch(self, *flags, token=TOKEN, types=OWN_TYPES, **options):
        folder = self.folder / f"worker-{next(self._numbers)}"
        flags = (
            f"--plugin={plugins.__name__}",
            f"--workers.plugin-types={','.join(types)}",
            *flags,
        )
        return pools.worker(folder, self.server.url, token, *flags, **options)

    @contextmanager
    def workers(self, pool, size=1, *flags, **options):
        """By process id, once all have joined."""
        with ExitStack() as stack:
            made = [
                stack.enter_context(self.launch(f"--pool={pool}", *flags, **options))
                for _ in range(size)
            ]
            eventually(lambda: all("Working for" in worker.output for worker in made))
            yield {worker.process.pid: worker for worker in made}

    def listed(self, pool):
        return [worker for worker in self.server.get("/api/workers") if pool in worker["pools"]]

    def apply(self, workflow, **others):
        name = f"{SESSION}-{next(self._numbers)}"
        workflow = chain(*workflow) if isinstance(workflow, list) else workflow
        self.server.apply(session(workflow, name, **others))
        return name

    def start(self, workflow, payload=None, **others):
        """A workflow is a whole one, a list of the nodes in a chain, or what `apply` gave."""
        name = workflow if isinstance(workflow, str) else self.apply(workflow, **others)
        run = self.server.start_run(payload, session=name)
        self._sessions[run] = name
        return run

    def results(self, run):
        snapshot = self.server.wait_for(run)
        assert snapshot["status"] == "SUCCESS", snapshot
        return self.results_of_any(run)

    def results_of_any(self, run):
        return self.server.results(run, self._sessions[run])

    def task(self, run, node_id):
        tasks = self.server.get(f"/api/executions/{run}")["tasks"]
        return next(task for task in tasks if task["nodeId"] == node_id)

    def log(self, run):
        path = f"/api/sessions/{self._sessions[run]}/executions/{run}/logs"
        return "\n".join(event.text for event in self.server.read_stream(path))

    def approve(self, run, node_id, name="go"):
        eventually(lambda: self.server.get(f"/api/sessions/{self._sessions[run]}/approvals"))
        body = {"name": name, "decision": "approve"}
        self.server.post(f"/api/executions/{run}/nodes/{node_id}/signal", body)


class Marks:
    """The other side of the folder in which the test plugins leave their marks."""

    def __init__(self, folder):
        self.folder = folder

    def payload(self, **more):
        return {"folder": str(self.folder), **more}

    def __getitem__(self, name):
        file = self.folder / name
        return file.read_text().split() if file.exists() else []

    def waiter(self, number=1):
        """The process that was that many-th to come to the gate."""
        return int(eventually(lambda: self["waiting"][number - 1 :])[0])

    def open_gate(self):
        (self.folder / "gate").touch()
