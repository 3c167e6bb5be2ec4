"""Whether a node's edges suit its category and its ports."""

from collections.abc import Collection
from itertools import islice

from yukta.model import ERROR_PORT, EVERY_PORT, JsonObject, did_you_mean, quoted
from yukta.plugin import COMMON_KEYS, Category, Configured, NodeType, structure_options
from yukta.settings import Settings

from ._policy import Policy
from ._report import Report
from ._topology import Junction

_MAX_LISTED_PORTS = 30


def check_direction(junction: Junction, category: Category) -> None:
    """A trigger takes no edge, and a terminal gives none."""
    subject = f"node {quoted(junction.node.node_id)} is a {category.lower()}"
    if category is Category.TRIGGER:
        for _, report in junction.edges_in:
            report.at("target").refuse(f"{subject}, so no edge may lead to it")
    if category is Category.TERMINAL:
        for _, report in junction.edges_out:
            report.at("source").refuse(f"{subject}, so no edge may leave it")


def check_connected(junction: Junction, category: Category) -> None:
    """Only a trigger starts a path, and only a terminal ends one."""
    if category is not Category.TRIGGER and not junction.edges_in:
        junction.report.refuse("no edge leads to it, and it is not a trigger")
    if category is not Category.TERMINAL and not junction.edges_out:
        junction.report.refuse("no edge leaves it, and it is not a terminal")


def check_ports(
    junction: Junction, node_type: NodeType, plugin: Configured | None, policy: Policy | None
) -> None:
    """Each edge names a port that the node has, and each port has an edge.

    With faulty options or a faulty policy, it checks what does not depend on them.
    """
    routes = policy.routing_key if policy else None
    if routes and not junction.is_wired(ERROR_PORT):
        report = junction.report.at("config", "engine", routes)
        report.refuse("ROUTE needs an edge whose sourcePort is 'error'")
    own = plugin.ports if plugin else node_type.ports
    if own is None or callable(own) or node_type.category is Category.TERMINAL:
        return
    ports = dict.fromkeys([*own, ERROR_PORT] if routes else own)
    unjudged = (EVERY_PORT,) if policy else (EVERY_PORT, ERROR_PORT)
    for edge, report in junction.edges_out:
        if edge.source_port not in unjudged and edge.source_port not in ports:
            report.about(edge.source).at("sourcePort").refuse(_no_port(edge.source_port, ports))
    for port in ports:
        if not junction.is_wired(port):
            junction.report.warn(f"no edge carries the port {quoted(port)}, so its messages drop")


def offered_ports(junction: Junction, plugin: Configured, policy: Policy | None) -> list[str]:
    """For a node that may use any name, the names on its edges."""
    named = (edge.source_port for edge, _ in junction.edges_out if edge.source_port != EVERY_PORT)
    ports = [*(named if plugin.ports is None else plugin.ports)]
    return list(dict.fromkeys([*ports, ERROR_PORT] if policy and policy.routing_key else ports))


def usual_ports(node_type: NodeType, settings: Settings, config: JsonObject) -> list[str]:
    """The ports of a node that is not wired yet, as far as its options tell."""
    if node_type.category is Category.TERMINAL:
        return []
    if not callable(node_type.ports):
        return list(node_type.ports or ())
    with Report().catching():
        options: object = structure_options(
            node_type.options, config, settings, other_keys=COMMON_KEYS
        )
        return list(node_type.ports(options) or ())
    return []


def _no_port(port: str, ports: Collection[str]) -> str:
    listed = list(islice(ports, _MAX_LISTED_PORTS))
    names = ", ".join(map(quoted, listed)) + (", ..." if len(ports) > len(listed) else "")
    hint = "; set engine.onError to ROUTE" if port == ERROR_PORT else did_you_mean(port, listed)
    return f"has no port {quoted(port)}; its ports are {names or 'none'}{hint}"
