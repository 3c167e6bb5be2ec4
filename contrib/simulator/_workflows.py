"""Turns a scenario's blocks into a session.

An item is `{"id", "trail"}`. Each call adds its name to the trail, so the two fields tell every
call that the workflow means to make from every other.
"""

from collections.abc import Collection
from typing import Any

from ._scenario import Block

SESSION = "simulation"
MAIN = "main"
DEAD_LETTERS = "dead"

_APPROVAL_TIME = 10**7
_LOOP_ROUNDS = 3


def session_of(blocks: list[Block], edited: Collection[str] = ()) -> dict[str, Any]:
    """The nodes that are `edited` have their second version."""
    workflows: dict[str, Any] = {}
    main = _Workflow(workflows, edited)
    start = main.add("each", "SPLITTER", [main.add("in", "API_TRIGGER")], itemsPath="payload.items")
    main.finish(MAIN, start, blocks)
    return {"sessionId": SESSION, "workflows": workflows}


def first_mapper_of(block_name: str) -> str:
    return f"{block_name}-map0"


class _Workflow:
    def __init__(self, workflows: dict[str, Any], edited: Collection[str]) -> None:
        self._workflows = workflows
        self._edited = edited
        self._nodes: dict[str, Any] = {}
        self._edges: list[dict[str, str]] = []

    def finish(self, name: str, start: str, blocks: list[Block]) -> None:
        self.add("out", "CONSOLE_TERMINAL", [self._line(start, blocks)])
        self._workflows[name] = {"nodes": [*self._nodes.values()], "edges": self._edges}

    def add(self, name: str, kind: str, parents: Collection[str] = (), /, **config: Any) -> str:
        self._nodes[name] = {"nodeId": name, "type": kind, "config": config}
        self._edges += [{"source": parent, "target": name} for parent in parents]
        return name

    def _line(self, last: str, blocks: list[Block]) -> str:
        for block in blocks:
            last = self._block(last, block)
        return last

    def _block(self, last: str, block: Block) -> str:
        name = block.name
        match block.kind:
            case "delay":
                return self.add(name, "DELAY", [last], delayMs=1 + block.seconds * 1000)
            case "approval":
                config = {"signal": "go", "timeoutSeconds": _APPROVAL_TIME}
                return self.add(name, "WAIT_FOR_SIGNAL", [last], **config)
            case "split":
                return self.add(name, "HALVE", [last])
            case "batch":
                batch = self.add(name, "AGGREGATE", [last], size=block.size)
                return self.add(f"{name}-each", "SPLITTER", [batch], itemsPath="payload.items")
            case "aside":
                self._end_aside(name, self._line(self._marked(last, f"{name}-a"), block.body))
                return last
            case "join":
                join = self.add(
                    name, "JOIN", self._fork(last, block), key="payload.id + payload.fork"
                )
                return self.add(f"{name}-one", "COMBINE", [join])
            case "merge":
                engine = {"trigger": "ALL_DONE" if block.lenient else "ALL_SUCCESS"}
                return self.add(name, "MARK", self._fork(last, block), text="", engine=engine)
        return self._processor(last, block)

    def _fork(self, last: str, block: Block) -> list[str]:
        opens = block.kind == "join"
        return [
            self._line(self._marked(last, name, opens), branch)
            for name, branch in [(f"{block.name}-a", block.body), (f"{block.name}-b", block.other)]
        ]

    def _marked(self, last: str, name: str, opens_fork: bool = False) -> str:
        return self.add(name, "MARK", [last], text=name, opensFork=opens_fork)

    def _end_aside(self, name: str, *parents: str) -> None:
        self.add(f"{name}-end", "CONSOLE_TERMINAL", [self.add(name, "SET_ASIDE", parents)])

    def _processor(self, last: str, block: Block) -> str:
        name = block.name
        for place in range(block.mappers):
            mapper = f"{name}-map{place}"
            mapping = {"mapped" if place else "version": str(self._version(mapper))}
            config = {"mode": "PROJECTION", "mapping": mapping, "dropOriginal": False}
            last = self.add(mapper, "MAPPER", [last], **config)
        kind, config = self._configured(block)
        self.add(name, kind, [last], **config, engine=_policy(block))
        if block.on_error == "ROUTE" or block.on_doubt == "ROUTE":
            if DEAD_LETTERS not in self._nodes:
                self._end_aside(DEAD_LETTERS)
            self._edges.append({"source": name, "sourcePort": "error", "target": DEAD_LETTERS})
        if _gives_a_child(block):
            return self.add(f"{name}-each", "UNPACK", [name])
        return name

    def _configured(self, block: Block) -> tuple[str, dict[str, Any]]:
        if block.kind == "child":
            child = _Workflow(self._workflows, self._edited)
            child.finish(block.name, child.add("in", "API_TRIGGER"), block.body)
            return "SUB_WORKFLOW", {
                "workflowId": block.name,
                "concurrency": block.concurrency,
                "timeoutSeconds": block.timeout or 3600,
            }
        if block.kind == "loop":
            kind, config = self._configured(block.body[0])
            twice = f"payload.trail.endsWith('{block.body[0].name} {block.body[0].name}')"
            return "LOOP_PREDICATE", {
                "targetPluginId": kind,
                "targetConfig": config,
                "exitCondition": None if _gives_a_child(block) else twice,
                "failureStrategy": block.strategy,
                "maxIterations": _LOOP_ROUNDS,
                "maxDuration": "P30D",
            }
        return block.kind.upper(), {
            "name": block.name,
            "effect": block.effect,
            "seconds": block.seconds,
            "concurrency": block.concurrency,
            "ordered": block.ordered,
            "version": self._version(block.name),
        }

    def _version(self, name: str) -> int:
        return 1 + (name in self._edited)


def _gives_a_child(block: Block) -> bool:
    return (block.body[0] if block.kind == "loop" else block).kind == "child"


def _policy(block: Block) -> dict[str, Any]:
    retries = {"never": None, "always": {}, "unless in doubt": {"noRetryOn": ["InDoubt"]}}
    return {
        "retry": retries[block.retry],
        "onError": block.on_error,
        "onDoubt": block.on_doubt,
        "elementTimeoutMs": 5000 if block.element_timeout else None,
        "rateLimit": {"perSecond": 20} if block.rate_limit else None,
    }
