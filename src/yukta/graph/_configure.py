"""Turns a node's `config` into its configured type and its policy."""

from collections.abc import Iterable, Sequence

import attrs

from yukta.model import Edge, Invalid, JsonObject, Node, quoted
from yukta.plugin import (
    COMMON_KEYS,
    Category,
    Configured,
    NodeType,
    NoOptions,
    declared_options,
    option,
    structure_options,
)
from yukta.settings import Settings

from ._error_names import unknown_errors
from ._literals import check_literals
from ._policy import Policy
from ._registry import Registry
from ._report import Report
from ._shape import field_of
from ._topology import Junction, Topology


@attrs.frozen
class _IdleTimeout:
    timeout_seconds: float | None = option(None, above=0)


@attrs.frozen
class _EngineBlock:
    engine: Policy | None = None


@attrs.define
class NodeSite:
    """One node in its graph: the `Site` that its type's `prepare` hook sees."""

    junction: Junction
    topology: Topology
    registry: Registry
    settings: Settings
    has_read_other_nodes: bool = False  # If so it cannot be placed: a worker has no graph.

    def is_wired(self, port: str) -> bool:
        return self.junction.is_wired(port)

    def parents(self) -> Sequence[str]:
        self.has_read_other_nodes = True
        return list(dict.fromkeys(edge.source for edge, _ in self.junction.edges_in))

    def other_nodes(self) -> Sequence[Node]:
        self.has_read_other_nodes = True
        return [each.node for each in self.topology.junctions.values() if each is not self.junction]

    def later_nodes(self) -> Sequence[Node]:
        self.has_read_other_nodes = True
        return self.topology.later_nodes(self.junction.node.node_id)

    def warn(self, message: str) -> None:
        self.junction.report.warn(message)

    def configure(self, type_name: str, config: JsonObject) -> Configured:
        node_type = self.registry.require(type_name)
        if node_type.category is not Category.PROCESSOR or node_type.takes_stream:
            raise Invalid(f"{type_name} is not a processor of single messages")
        report = Report()
        if _has_policy(node_type, config):
            report.at("engine").refuse("belongs to a node, not to the processor that it runs")
        configured = self._configure(node_type, config, report)
        if configured is None or report.problems:
            raise Invalid(f"The options of {type_name} are invalid", report.problems)
        for warning in report.warnings:
            self.warn(f"{warning.path} of its {type_name}: {warning.message}")
        return configured

    def resolve(
        self, node_type: NodeType | None, falls_back: bool
    ) -> tuple[Configured | None, Policy | None]:
        """The node's type with its options, and its policy; `None` for one that has problems."""
        config, report = self.junction.node.config, self.junction.report.at("config")
        plugin = self._configure(node_type, config, report) if node_type else None
        policy = None
        with report.catching():
            block = {"engine": config["engine"]} if _has_policy(node_type, config) else {}
            if falls_back and isinstance(block.get("engine", {}), dict):
                block = {"engine": {**block.get("engine", {}), "onError": "ROUTE"}}
            policy = structure_options(_EngineBlock, block, self.settings).engine or Policy()
        if node_type and policy:
            _check_fit(policy, node_type, report.at("engine"))
            self._check_placement(policy, node_type, report.at("engine", "placement"))
            _check_error_names(policy, report.at("engine", "retry"))
        if plugin and policy:
            _check_backoff(config, plugin.idle_timeout, report)
            plugin = attrs.evolve(plugin, effect=policy.effect_of(plugin.effect))
        return plugin, policy

    def _check_placement(self, policy: Policy, node_type: NodeType, report: Report) -> None:
        if policy.placement is None:
            return
        obstacles = {
            "takes its input as a whole": node_type.takes_stream,
            "answers commands": node_type.on_command is not None,
            "depends on the nodes around it": self.has_read_other_nodes,
        }
        if obstacle := next((text for text, applies in obstacles.items() if applies), None):
            report.refuse(f"{node_type.name} {obstacle}, so it must stay on the server")
        elif not self.settings.can_serve(pool := policy.placement.pool):
            report.at("pool").warn(f"needs the setting workers.token or clusters.{pool} to run")

    def _configure(
        self, node_type: NodeType, config: JsonObject, report: Report
    ) -> Configured | None:
        own, idle_timeout = dict(config), None
        if _has_policy(node_type, config):
            del own["engine"]
        declared = declared_options(node_type.options)
        with report.catching():  # Apart, so that an unknown key hides no other problem.
            structure_options(NoOptions, own, self.settings, other_keys=(*declared, *COMMON_KEYS))
        if "timeoutSeconds" not in declared:
            with report.catching():
                given = {"timeoutSeconds": config.get("timeoutSeconds")}
                idle_timeout = structure_options(_IdleTimeout, given, self.settings).timeout_seconds
        with report.catching():
            options: object = structure_options(
                node_type.options, own, self.settings, other_keys=own
            )
            check_literals(options, own, report)
            if node_type.prepare:
                options = node_type.prepare(options, self)
            plugin = node_type.configure(options)
            return attrs.evolve(plugin, idle_timeout=idle_timeout or plugin.idle_timeout)
        return None


def configure_alone(
    node: Node, wired: Iterable[str], registry: Registry, settings: Settings
) -> Configured:
    """A placed node as its worker sees it: with the ports of its edges, and no other node."""
    topology = Topology([(node, report := Report())], [])
    junction = topology.junctions[node.node_id]
    junction.edges_out += [(Edge(node.node_id, "", port), report) for port in wired]
    site = NodeSite(junction, topology, registry, settings)
    plugin = site._configure(registry.require(node.type), node.config, report.at("config"))
    if plugin is None or report.problems:
        raise Invalid(f"This worker cannot run the node {quoted(node.node_id)}", report.problems)
    return plugin


def _has_policy(node_type: NodeType | None, config: JsonObject) -> bool:
    """A type may have an `engine` option of its own, which then takes all but an object."""
    if "engine" not in config:
        return False
    may_be_own = node_type is None or "engine" in declared_options(node_type.options)
    return isinstance(config["engine"], dict) or not may_be_own


def _check_fit(policy: Policy, node_type: NodeType, report: Report) -> None:
    for key in policy.guarding_keys:
        if node_type.category is not Category.PROCESSOR:
            kind = node_type.category.lower()
            report.at(key).refuse(f"is for processors, and {node_type.name} is a {kind}")
        elif node_type.takes_stream:
            report.at(key).warn(f"has no effect, as {node_type.name} takes its input as a whole")
    is_per_message = node_type.category is Category.PROCESSOR and not node_type.takes_stream
    if policy.into is not None and not is_per_message:
        report.at("into").refuse(f"is for processors of single messages, unlike {node_type.name}")
    if policy.rate_limit and node_type.takes_stream:
        report.at("rateLimit").refuse(f"does not fit {node_type.name}, which makes no calls")


def _check_error_names(policy: Policy, report: Report) -> None:
    if policy.retry is None or policy.placement:  # A worker may have other classes.
        return
    for key, names in (("retryOn", policy.retry.retry_on), ("noRetryOn", policy.retry.no_retry_on)):
        for place, message in unknown_errors(names):
            report.at(key, place).warn(message)


def _check_backoff(config: JsonObject, idle_timeout: float, report: Report) -> None:
    # Read from the config and not the policy, since the default is nobody's mistake.
    retry = field_of(config.get("engine"), "retry", dict) or {}
    if retry.get("maxBackoffMs", 0) >= idle_timeout * 1000:
        message = f"must be below the node's idle timeout of {quoted(idle_timeout)} s"
        report.at("engine", "retry", "maxBackoffMs").refuse(message)
