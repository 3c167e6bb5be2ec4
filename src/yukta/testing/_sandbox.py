"""Stands between every node and the outside world, and notes what each was given.

A node acts on the world by having an effect, or through a step that has one. The first kind is
replaced before the run; the second is caught as it happens, by the context that the node is lent.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn, cast

import attrs
import trio

from yukta.expressions import Fillable
from yukta.graph import Vertex
from yukta.model import BadInput, Fatal, Json, JsonObject, Message, Node, copy_json, quoted
from yukta.plugin import Configured, Context, Effect, Output, Question, Signal

from ._plan import Address, Plan
from ._signals import Signaller
from ._stubs import Stub


class Sandbox:
    """The nodes of one case. Its `scope` is cancelled when the case cannot go on."""

    def __init__(self, plan: Plan) -> None:
        case = plan.case
        self.plan = plan
        self.signaller = Signaller(plan)
        self.scope = trio.CancelScope()
        self.spoiled_by: str | None = None
        self._loop = trio.lowlevel.current_trio_token()
        self.runs = defaultdict[str, dict[str, None]](dict)  # Ids by workflow, oldest first.
        self.doubles = {
            address: Double(self, address, node)
            for workflow_id, graph in plan.subject.graphs.items()
            for node in graph.workflow.nodes
            for address in [Address(workflow_id, node.node_id)]
        }
        for name, answers in case.stubs.items():
            double = self.doubles[plan.address(name)]
            double.stub = Stub(answers, double.spoil)
        for name, answers in case.rounds.items():
            double = self.doubles[plan.address(name)]
            double.rounds = Stub(answers, double.spoil)
        for name, expected in case.expect.nodes.items():
            self.doubles[plan.address(name)].watch(expected.options or [])

    def stand_in(self, workflow_id: str, vertex: Vertex) -> Configured:
        return self.doubles[Address(workflow_id, vertex.id)].in_place_of(vertex.plugin)

    def give_up(self, why: str) -> None:
        self.spoiled_by = self.spoiled_by or why
        self._loop.run_sync_soon(self.scope.cancel)  # A node may be on a thread.


class Double:
    """One node under test."""

    def __init__(self, sandbox: Sandbox, address: Address, node: Node) -> None:
        self.sandbox = sandbox
        self.stub: Stub | None = None
        self.rounds: Stub | None = None
        self.inputs: list[Json] = []
        self.options: list[JsonObject] = []
        self._address = address
        self._node = node
        self._remedy = "`stubs`"
        self._watched: JsonObject = {}

    def watch(self, calls: list[JsonObject]) -> None:
        """Only the options that the test names are filled in, as others may need secrets."""
        named = {key for options in calls for key in options}
        self._watched = {key: value for key, value in self._node.config.items() if key in named}

    def in_place_of(self, real: Configured) -> Configured:
        if self.stub is not None:
            return self._guarded(self.stub.in_place_of(real), noting=True)
        return self._guarded(real, noting=self.rounds is None, effect=real.effect)

    def round_of(self, real: Configured) -> Configured:
        if self.rounds is not None:
            return self._guarded(self.rounds.in_place_of(real), noting=True)
        self._remedy = "`rounds` or `stubs`"
        if real.effect != "none":
            self.refuse()
        return self._guarded(real, noting=False)

    def refuse(self) -> NoReturn:
        self.spoil(f"would touch the outside world; give it an answer under {self._remedy}")

    def spoil(self, fault: str) -> NoReturn:
        why = f"node {quoted(self.sandbox.plan.name(self._address))} ({self._node.type}) {fault}"
        self.sandbox.give_up(why)
        raise Fatal(why)

    def _guarded(self, plugin: Configured, noting: bool, effect: Effect = "none") -> Configured:
        def call(*arguments: Any) -> Json:
            if effect != "none":
                self.refuse()
            *leading, context = arguments
            message = leading[0] if isinstance(leading[0], Message) else None
            lent = cast(Context, _GuardedContext(context, self, message))
            self.sandbox.runs[lent.workflow_id][lent.execution_id] = None
            if noting:
                self._note(message, lent)
            return plugin.handler(*leading, lent)

        async def call_async(*arguments: Any) -> Json:
            result = call(*arguments)
            return await result if inspect.isawaitable(result) else result

        waits = plugin.is_async or effect != "none"
        return attrs.evolve(
            plugin,
            # No call is made, and to say where it would go may take a secret that the test lacks.
            type=attrs.evolve(plugin.type, target=None),
            room=None,
            handler=call_async if waits else call,
            bulk=None,
        )

    def _note(self, message: Message | None, context: Context) -> None:
        self.inputs.append(copy_json(message.payload if message else context.start))
        try:
            self.options.append(Fillable(self._watched).fill(message, context))
        except BadInput as error:
            self.spoil(f"has an option that cannot be filled in: {error}")


class _GuardedContext:
    """The engine's context, except where it leads out of the test."""

    def __init__(self, real: Context, double: Double, message: Message | None) -> None:
        self._real = real
        self._double = double
        self._message = message

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def secret(self, name: str) -> str:
        value = self._double.sandbox.plan.case.secrets.get(name)
        if value is None:
            self._double.spoil(
                f"reads the secret {quoted(name)}; stub it, or add that to `secrets`"
            )
        self._real.conceal(value)
        return value

    async def step(
        self,
        name: str,
        call: Callable[[Context], Json],
        effect: Effect = "once",
        target: str | None = None,
    ) -> Json:
        if effect != "none":
            self._double.refuse()
        return await self._real.step(name, self._guarding(call), effect, target)

    async def run_processor(
        self, name: str, processor: Configured, message: Message
    ) -> list[Output]:
        return await self._real.run_processor(name, self._double.round_of(processor), message)

    async def wait_for_signal(
        self, question: Question, timeout: float, subject: Json = None, name: str = "signal"
    ) -> Signal | None:
        self._double.sandbox.signaller.notice(self._message, subject)
        return await self._real.wait_for_signal(question, timeout, subject, name)

    def _guarding(self, call: Callable[[Context], Json]) -> Callable[[Context], Json]:
        """The step with a guarded context of its own, and async only if it was."""

        def guarded(inner: Context) -> Json:
            return call(cast(Context, _GuardedContext(inner, self._double, self._message)))

        async def guarded_async(inner: Context) -> Json:
            return await guarded(inner)

        return guarded_async if inspect.iscoroutinefunction(call) else guarded
