"""A case laid against its session, so that every name in it is known to mean something."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import attrs

from yukta.graph import Graph, Registry, Vertex
from yukta.model import Json, Problem, did_you_mean, extend_path, quoted
from yukta.plugin import Configured
from yukta.settings import Settings

from ._format import Answers, Case, Emitted, ExpectedNode, World, listed


class Address(NamedTuple):
    """A node of some workflow of the session."""

    workflow_id: str
    node_id: str


@attrs.frozen
class Subject:
    """A valid session, and what it runs on."""

    session: Json
    graphs: Mapping[str, Graph]
    registry: Registry
    settings: Settings


@attrs.frozen
class Plan:
    subject: Subject
    workflow_id: str
    case: Case
    path: str  # Of the case, within its file.

    def address(self, name: str) -> Address:
        """A test names a node of its own workflow by id, and any other as `workflow/node`."""
        workflow_id, _, node_id = name.rpartition("/")
        return Address(workflow_id or self.workflow_id, node_id)

    def name(self, address: Address) -> str:
        return address.node_id if address.workflow_id == self.workflow_id else "/".join(address)

    def place(self, *steps: str | int) -> str:
        return extend_path(self.path, *steps)

    def mistakes_in_world(self, world: World, path: str) -> Iterator[Problem]:
        for key, stubs in (("stubs", world.stubs), ("rounds", world.rounds)):
            for name, answers in stubs.items():
                place = extend_path(path, key, name)
                if (vertex := self._vertex(name)) is None:
                    yield self._unknown(name, place)
                elif not listed(answers):
                    yield Problem(place, "needs at least one answer")
                elif key == "stubs":
                    yield from _wrong_ports(answers, vertex, place)
                elif not _runs_a_processor(vertex):
                    yield Problem(place, f"{quoted(name)} is no loop; put it under `stubs`")

    def mistakes_in_script(self) -> Iterator[Problem]:
        for index, signal in enumerate(self.case.signals):
            if (vertex := self._vertex(signal.node)) is None:
                yield self._unknown(signal.node, self.place("signals", index, "node"))
            elif (question := vertex.plugin.question) and not question.spelling_of(signal.decision):
                words = ", ".join(question.decisions or ())
                message = f"expected one of {words}, not {quoted(signal.decision)}"
                yield Problem(self.place("signals", index, "decision"), message)
        for name, expected in self.case.expect.nodes.items():
            place = self.place("expect", "nodes", name)
            if (vertex := self._vertex(name)) is None:
                yield self._unknown(name, place)
            elif vertex.plugin.type.takes_stream and _counts_calls(expected):
                message = (
                    f"{vertex.plugin.type.name} is not called per message; look at the next node"
                )
                yield Problem(place, message)

    def _vertex(self, name: str) -> Vertex | None:
        workflow_id, node_id = self.address(name)
        graph = self.subject.graphs.get(workflow_id)
        return graph.vertices.get(node_id) if graph else None

    def _unknown(self, name: str, place: str) -> Problem:
        names = [
            self.name(Address(workflow_id, node_id))
            for workflow_id, graph in self.subject.graphs.items()
            for node_id in graph.vertices
        ]
        elsewhere = [known for known in names if known.endswith(f"/{name}")]
        hint = did_you_mean(elsewhere[0] if elsewhere else name, names)
        return Problem(place, f"there is no node {quoted(name)}{hint}")


def _runs_a_processor(vertex: Vertex) -> bool:
    options = vertex.plugin.options
    values = attrs.astuple(options, recurse=False) if attrs.has(type(options)) else ()
    return any(isinstance(value, Configured) for value in values)


def _counts_calls(expected: ExpectedNode) -> bool:
    return (expected.calls, expected.inputs, expected.options) != (None, None, None)


def _wrong_ports(answers: Answers, vertex: Vertex, path: str) -> Iterator[Problem]:
    if not (ports := vertex.plugin.ports):
        return
    for place, emitted in _messages(answers, path):
        if emitted.port not in ports:
            message = f"the node has no port {quoted(emitted.port)}; give one of {', '.join(ports)}"
            yield Problem(extend_path(place, "port"), message)


def _messages(answers: Answers, path: str) -> Iterator[tuple[str, Emitted]]:
    for index, answer in enumerate(listed(answers)):
        place = extend_path(path, index) if isinstance(answers, list) else path
        if answer.outputs is not None:
            for number, emitted in enumerate(answer.outputs):
                yield extend_path(place, "outputs", number), emitted
        elif answer.error is None:
            yield place, answer
