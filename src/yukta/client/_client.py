"""A server's sessions and runs, as methods."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, Self, cast

from yukta.model import UNFINISHED, Json, JsonObject, StopMode, Unavailable, decode_json

from ._shapes import (
    Applied,
    Approval,
    CallCounts,
    Doubts,
    FeedEvent,
    LogEntry,
    Outcome,
    ResultEvent,
    RunSummary,
    ServerSummary,
    Snapshot,
    Version,
)
from ._transport import Transport, given, path_of

_RESULTS_IN_AN_OUTCOME = 1000


def _workflow_path(session_id: str, workflow_id: str) -> str:
    return path_of("/api/sessions/{}/workflows/{}", session_id, workflow_id)


def _at_node(action: str, node_id: str | None) -> str:
    if node_id is None:
        return action
    return path_of("restart/{}" if action == "restart" else f"nodes/{{}}/{action}", node_id)


class Client:
    """Blocking, and safe to share between threads.

    `url` and `token` default to `YUKTA_SERVER_URL` and `YUKTA_TOKEN`. `timeout` is in seconds and
    does not apply to streams, nor to waiting for a run. A refusal is raised as `yukta.NotFound`,
    `yukta.Invalid` and so on.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float | None = 30
    ) -> None:
        self._transport = Transport(url, token, timeout)

    def __repr__(self) -> str:
        return f"<Client {self._transport.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def request(self, method: str, path: str, body: Json = None, **query: Json) -> Any:
        """The `data` of any call, for those that have no method here."""
        return self._transport.request(method, path, query, body)[0]

    def pages(self, path: str, **query: Json) -> Iterator[Any]:
        """Every item of any paged list, fetched as it is needed."""
        return self._transport.pages(path, query)

    # Sessions

    def apply(self, session: JsonObject) -> Applied:
        """Replace a whole session."""
        return cast(Applied, self.request("POST", "/api/sessions", session))

    def sessions(self) -> list[str]:
        return list(self.pages("/api/sessions"))

    def session(self, session_id: str) -> JsonObject:
        """Its summary, with the ids of its workflows."""
        return self._object("GET", path_of("/api/sessions/{}", session_id))

    def session_summaries(self) -> list[JsonObject]:
        return list(self.pages("/api/sessions/summaries"))

    def approvals(self, session_id: str) -> list[Approval]:
        """Oldest first."""
        return list(self.pages(path_of("/api/sessions/{}/approvals", session_id)))

    # Workflows

    def workflow(self, session_id: str, workflow_id: str) -> JsonObject:
        """Its current definition."""
        return self._object("GET", _workflow_path(session_id, workflow_id))

    def graph(self, session_id: str, workflow_id: str) -> JsonObject:
        """The nodes with their ports, the edges, and an order to run them in."""
        return self._object("GET", f"{_workflow_path(session_id, workflow_id)}/graph")

    def versions(self, session_id: str, workflow_id: str) -> list[Version]:
        """Newest first."""
        path = f"{_workflow_path(session_id, workflow_id)}/versions"
        return cast(list[Version], self.request("GET", path))

    def diff(
        self, session_id: str, workflow_id: str, older: str, newer: str | None = None
    ) -> JsonObject:
        """What changed from one version to another, by default the current one."""
        path = f"{_workflow_path(session_id, workflow_id)}/versions/diff"
        return self._object("GET", path, **{"from": older, "to": newer})

    def roll_back(self, session_id: str, workflow_id: str, version: str) -> JsonObject:
        """Save an earlier version as the newest."""
        path = f"{_workflow_path(session_id, workflow_id)}/rollback"
        return self._object("POST", path, version=version)

    # Schedules

    def schedules(self, session_id: str) -> list[JsonObject]:
        return list(self.pages(path_of("/api/sessions/{}/schedules", session_id)))

    def suspend_schedule(self, session_id: str, workflow_id: str) -> JsonObject:
        return self._object("POST", f"{_workflow_path(session_id, workflow_id)}/schedule/suspend")

    def resume_schedule(self, session_id: str, workflow_id: str) -> JsonObject:
        return self._object("POST", f"{_workflow_path(session_id, workflow_id)}/schedule/resume")

    # Node types

    def plugins(self) -> list[JsonObject]:
        return list(self.pages("/api/plugins"))

    def plugin(self, type_name: str) -> JsonObject:
        """A node type, with its options."""
        return self._object("GET", path_of("/api/plugins/{}", type_name))

    # Servers

    def servers(self) -> list[ServerSummary]:
        """The server processes that share the store, oldest first."""
        return cast(list[ServerSummary], self.request("GET", "/api/servers"))

    # Runs

    def start(
        self,
        session_id: str,
        workflow_id: str,
        payload: JsonObject | None = None,
        *,
        idempotency_key: str | None = None,
    ) -> str:
        """The id of the new run, once it is stored."""
        body = {"sessionId": session_id, "workflowId": workflow_id, "payload": payload or {}}
        started, _ = self._transport.request(
            "POST", "/api/workflow/start", body=body, headers={"Idempotency-Key": idempotency_key}
        )
        return str(started["executionId"])

    def wait(self, execution_id: str) -> Outcome:
        """Wait for a run's end, however long that takes."""
        snapshot = deque(self.statuses(execution_id), maxlen=1)[0]
        results = (event for event in self.results(execution_id) if event["kind"] == "RESULT")
        first = list(islice(results, _RESULTS_IN_AN_OUTCOME + 1))
        outcome: Outcome = {
            "executionId": execution_id,
            "status": snapshot["status"],
            "results": [event["payload"] for event in first[:_RESULTS_IN_AN_OUTCOME]],
            "hasMore": len(first) > _RESULTS_IN_AN_OUTCOME,
        }
        if "error" in snapshot:
            outcome["error"] = snapshot["error"]
        return outcome

    def snapshot(self, execution_id: str, session_id: str | None = None) -> Snapshot:
        """With `session_id`, a run of any other session is `NotFound`."""
        path = (
            path_of("/api/executions/{}", execution_id)
            if session_id is None
            else path_of("/api/workflow/{}/status/{}", session_id, execution_id)
        )
        return cast(Snapshot, self.request("GET", path))

    def history(
        self,
        session_id: str,
        *,
        workflow_id: str | None = None,
        status: str | None = None,
        unresolved: bool | None = None,
        parent_execution_id: str | None = None,
    ) -> Iterator[RunSummary]:
        """Newest first."""
        path = path_of("/api/workflow/{}/history", session_id)
        return self.pages(
            path,
            workflowId=workflow_id,
            status=status,
            unresolved=unresolved,
            parentExecutionId=parent_execution_id,
        )

    def workflow_runs(
        self,
        session_id: str,
        workflow_id: str,
        *,
        unresolved: bool | None = None,
        parent_execution_id: str | None = None,
    ) -> Iterator[RunSummary]:
        """As `history`, but a workflow that never existed is `NotFound`."""
        path = f"{_workflow_path(session_id, workflow_id)}/executions"
        return self.pages(path, unresolved=unresolved, parentExecutionId=parent_execution_id)

    def newest_runs(self) -> list[RunSummary]:
        """The newest 100 of all sessions."""
        return cast(list[RunSummary], self.request("GET", "/api/executions"))

    # Steering

    def command(self, execution_id: str, action: str, **arguments: Json) -> str:
        """`pause`, `resume`, `priority` and so on. Gives the run, or the one it made."""
        return str(self._post(execution_id, action, arguments)["executionId"])

    def node_command(self, execution_id: str, node_id: str, action: str, **arguments: Json) -> str:
        """`pause`, `step`, `skip`, `breakpoint`, `retry` and so on."""
        return self.command(execution_id, f"{path_of('nodes/{}', node_id)}/{action}", **arguments)

    def stop(
        self, execution_id: str, mode: StopMode = StopMode.DRAIN, reason: str | None = None
    ) -> None:
        self.command(execution_id, "stop", mode=mode, reason=reason)

    def stop_all(
        self, session_id: str, workflow_id: str, mode: StopMode = StopMode.DRAIN
    ) -> JsonObject:
        """Stop every unfinished run of a workflow. The answer has their `executionIds`."""
        path = path_of("/api/workflow/{}/{}/stop", session_id, workflow_id)
        return self._object("POST", path, mode=mode)

    def clear_breakpoint(self, execution_id: str, node_id: str) -> None:
        path = path_of("/api/executions/{}/nodes/{}/breakpoint", execution_id, node_id)
        self.request("DELETE", path)

    def answer(self, approval: Approval, decision: str, data: Json = None) -> None:
        """Answer exactly this wait."""
        self.node_command(
            approval["executionId"],
            approval["nodeId"],
            "signal",
            name=approval["name"],
            waitId=approval["waitId"],
            decision=decision,
            data=data,
        )

    # Nodes, by workflow

    def beating_nodes(self, workflow_id: str | None = None) -> list[str]:
        """The ids of the nodes that have sent a heartbeat since the server started."""
        path = (
            "/api/control/nodes"
            if workflow_id is None
            else path_of("/api/control/workflows/{}/nodes", workflow_id)
        )
        return cast(list[str], self.request("GET", path))

    def heartbeat(self, workflow_id: str, node_id: str) -> JsonObject:
        """The node's last one."""
        path = path_of("/api/control/workflows/{}/nodes/{}/heartbeat", workflow_id, node_id)
        return self._object("GET", path)

    def tell(self, workflow_id: str, node_id: str, body: JsonObject) -> JsonObject:
        """Hand an object to that node of the newest active run. Its reply is the `payload`."""
        path = path_of("/api/control/workflows/{}/nodes/{}/command", workflow_id, node_id)
        return self._object("POST", path, body)

    # Repair. A retry, a recovery and a restart each give the id of a new run.

    def retry(
        self,
        execution_id: str,
        *,
        node_id: str | None = None,
        latest: bool = False,
        doubts: Doubts | None = None,
    ) -> str:
        """Go on from wherever the run failed, or from one node. No call that succeeded repeats."""
        return self.command(execution_id, _at_node("retry", node_id), latest=latest, doubts=doubts)

    def recover(self, execution_id: str, *, doubts: Doubts | None = None) -> str:
        """Continue an ABORTED run. It repeats the calls in doubt that `doubts` does not settle."""
        return self.command(execution_id, "recover", doubts=doubts)

    def restart(
        self, execution_id: str, *, node_id: str | None = None, latest: bool = False
    ) -> str:
        """Run again, from the start or from a node. `dry_run` counts the calls that it repeats."""
        return self.command(execution_id, _at_node("restart", node_id), latest=latest)

    def dry_run(
        self, execution_id: str, action: str, *, node_id: str | None = None, **arguments: Json
    ) -> CallCounts:
        """What `retry`, `recover` or `restart` would do with these arguments. Nothing changes."""
        answer = self._post(execution_id, _at_node(action, node_id), {**arguments, "dryRun": True})
        return cast(CallCounts, answer["calls"])

    def dismiss(self, execution_id: str, reason: str | None = None) -> None:
        """Mark an unresolved run as dealt with."""
        self.command(execution_id, "dismiss", reason=reason)

    # Streams. Those of one run send what is stored, go on live, and end with the run.

    def statuses(self, execution_id: str, *, include_history: bool = False) -> Iterator[Snapshot]:
        """A snapshot at each change of the run or a node."""
        path = path_of("/api/executions/{}/status/stream", execution_id)
        for data in self._follow(execution_id, path, includeHistory=include_history):
            yield (snapshot := decode_json(data))
            if snapshot["status"] not in UNFINISHED:
                return

    def results(self, execution_id: str, node_id: str | None = None) -> Iterator[ResultEvent]:
        path = self._in_session(execution_id, "results")
        for data in self._follow(execution_id, path, nodeId=node_id):
            yield (event := decode_json(data))
            if event["kind"] == "EXECUTION_END":
                return

    def log(self, execution_id: str) -> Iterator[LogEntry]:
        path = self._in_session(execution_id, "logs/entries")
        return map(decode_json, self._follow(execution_id, path))

    def log_lines(self, execution_id: str) -> Iterator[str]:
        return self._follow(execution_id, self._in_session(execution_id, "logs"))

    def events(
        self, execution_id: str | None = None, event_type: str | None = None
    ) -> Iterator[FeedEvent]:
        """What happens from now on. Nothing is replayed, so a lost connection is an error."""
        query = {"executionId": execution_id, "type": event_type}
        for event in self._transport.stream("/api/events/stream", query):
            yield decode_json(event.data)
        raise Unavailable("The server has closed the event feed")

    def _object(self, method: str, path: str, body: Json = None, **query: Json) -> JsonObject:
        return cast(JsonObject, self.request(method, path, body, **query))

    def _post(self, execution_id: str, action: str, arguments: JsonObject) -> Any:
        path = f"{path_of('/api/executions/{}', execution_id)}/{action}"
        return self.request("POST", path, given(arguments))

    def _in_session(self, execution_id: str, part: str) -> str:
        session_id = self.snapshot(execution_id)["sessionId"]
        return f"{path_of('/api/sessions/{}/executions/{}', session_id, execution_id)}/{part}"

    def _follow(self, execution_id: str, path: str, **query: Json) -> Iterator[str]:
        return self._transport.follow(
            path, query, lambda: self.snapshot(execution_id)["status"] not in UNFINISHED
        )
