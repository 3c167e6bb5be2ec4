from tests.support.server import eventually
from tests.support.workflows import chain, each, line, node, session

PLUGINS = ["tests.server.plugins"]
APPROVAL = chain(each(), node("ask", "WAIT_FOR_SIGNAL", signal="go"))


def counting(to):
    return line(node("in", "COUNT", to=to), node("out", "CONSOLE_TERMINAL"))


class Room:
    """One session on a server that other tests share."""

    def __init__(self, server, name):
        self.server, self.name, self.path = server, name, f"/api/sessions/{name}"

    def apply(self, main=None, **others):
        return self.server.apply(session(main, self.name, **others))

    def start(self, payload=None):
        return self.server.start_run(payload, session=self.name)

    def run(self, workflow, payload=None):
        """The id of a run that has ended."""
        self.apply(workflow)
        self.server.wait_for(run := self.start(payload))
        return run

    def waiting(self, *items):
        """The id of a run in which each item waits for an answer."""
        self.apply(APPROVAL)
        run = self.start({"items": items})
        eventually(
            lambda: sum(wait["executionId"] == run for wait in self.approvals()) == len(items)
        )
        return run

    def approvals(self):
        return self.server.get(f"{self.path}/approvals")

    def post_start(self, query="", headers=None, **fields):
        body = {"sessionId": self.name, "workflowId": "main", **fields}
        return self.server.client.post(f"/api/workflow/start{query}", json=body, headers=headers)


def approve(server, run, **query):
    return server.post(
        f"/api/executions/{run}/nodes/ask/signal", name="go", decision="approve", **query
    )


def faults(response):
    assert response.status_code == 400, response.text
    return [error["field"] for error in response.json()["errors"]]


def all_pages(server, path, **query):
    items = []
    while True:
        response = server.client.get(path, params=query)
        items += response.json()["data"]
        if "x-next-cursor" not in response.headers:
            return items
        query["cursor"] = response.headers["x-next-cursor"]
