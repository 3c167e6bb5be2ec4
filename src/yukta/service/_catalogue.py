"""What the server is, what it has loaded, and how it is doing."""

from importlib.metadata import version
from platform import python_version

import msgspec

from yukta.graph import usual_ports
from yukta.model import Invalid, Json, JsonObject, NotFound, Problem
from yukta.plugin import Category, describe_options, options_schema
from yukta.supervisors import WatcherSummary

from ._access import Role
from ._operation import Reach, View, operation
from ._service import Invocation


class UnknownPlugin(NotFound):
    """Unlike others of its kind, it names the argument at fault."""

    def __init__(self, name: str, hint: str) -> None:
        super().__init__(f"Plugin not found: {name}")
        self.problems = [Problem("type", hint)]


class PluginSummary(View, frozen=True, kw_only=True):
    """A node type in a list."""

    type: str
    category: Category


class OptionEntry(View, frozen=True, kw_only=True):
    """One option of a node type. `options` has the words of an `ENUM`."""

    name: str
    type: str
    required: bool
    default_value: Json
    options: list[str]
    description: str


class PluginDetails(PluginSummary, frozen=True, kw_only=True):
    """A node type. `optionsSchema` is the JSON Schema of its `config`."""

    description: str
    usage_pattern: str
    ui_design: None
    output_ports: list[str]
    config_schema: list[OptionEntry]
    options_schema: JsonObject


class ServerInfo(View, frozen=True, kw_only=True):
    """What is running."""

    name: str
    version: str
    python: str
    store: str


@operation(Role.VIEWER, Reach.CATALOGUE)
async def list_plugins(call: Invocation) -> list[PluginSummary]:
    """List the node types."""
    return [
        PluginSummary(type=each.name, category=each.category)
        for each in call.engine.catalogue.registry
    ]


@operation(Role.VIEWER, Reach.CATALOGUE)
async def get_plugin(call: Invocation, *, type: str) -> PluginDetails:
    """Describe a node type and its options."""
    try:
        node_type = call.engine.catalogue.registry.require(type)
    except Invalid as error:
        raise UnknownPlugin(type, error.summary) from None
    summary, _, usage = node_type.description.partition("\n\n")
    return PluginDetails(
        type=node_type.name,
        category=node_type.category,
        description=summary,
        usage_pattern=usage or summary,
        ui_design=None,
        output_ports=usual_ports(node_type, call.engine.settings, {}),
        config_schema=msgspec.convert(describe_options(node_type.options), list[OptionEntry]),
        options_schema=options_schema(node_type.options),
    )


@operation(Role.VIEWER, Reach.SERVER)
async def get_info(call: Invocation) -> ServerInfo:
    """Read the server's version."""
    store = call.engine.settings.session.store_type
    return ServerInfo(name="yukta", version=version("yukta"), python=python_version(), store=store)


@operation(Role.VIEWER, Reach.SERVER)
async def list_supervisors(call: Invocation) -> list[WatcherSummary]:
    """List the supervisors and reviewers in review order, with their counts since boot."""
    return await call.service.tallies.watchers()


@operation(Role.VIEWER, Reach.SERVER)
async def get_meters(call: Invocation) -> bytes:
    """Read the meters in Prometheus's text format."""
    return await call.service.meters.render()
