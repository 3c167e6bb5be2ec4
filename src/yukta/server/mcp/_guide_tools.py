"""Tools that teach: the format, the node types, and how to write more of them."""

from typing import Annotated

from msgspec import Meta

from yukta import service
from yukta.graph import Policy
from yukta.model import Invalid, JsonObject, decode_json
from yukta.plugin import Category, options_schema
from yukta.service import Invocation, PluginDetails, PluginSummary, View

from ._texts import GUIDES, TEMPLATES
from ._tool import tool


class DescribedPlugin(View, frozen=True, kw_only=True):
    type: str
    category: Category
    description: str


class Instructions(View, frozen=True, kw_only=True):
    naming_rules: str
    structure: str
    expressions: str
    engine_schema: JsonObject
    example: JsonObject
    available_plugins: list[DescribedPlugin]


class PluginList(View, frozen=True, kw_only=True):
    plugins: list[PluginSummary]


class PluginGuide(View, frozen=True, kw_only=True):
    guidance: str
    templates: dict[str, str]


@tool(service.list_plugins)
async def get_session_creation_instructions(call: Invocation) -> Instructions:
    """Learn to write workflows: the format, the expression language, an example and the node types.

    Read this before create_session or validate_workflow.
    """
    plugins = [
        await service.get_plugin(call, type=each.type) for each in await service.list_plugins(call)
    ]
    return Instructions(
        naming_rules=GUIDES["naming"],
        structure=GUIDES["structure"],
        expressions=GUIDES["expressions"],
        engine_schema=options_schema(Policy),
        example=decode_json(GUIDES["example"]),
        available_plugins=[
            DescribedPlugin(type=each.type, category=each.category, description=each.description)
            for each in plugins
        ],
    )


@tool(service.list_plugins)
async def list_plugins(call: Invocation) -> PluginList:
    """List the node types that workflows on this server can use."""
    return PluginList(plugins=await service.list_plugins(call))


@tool(service.get_plugin)
async def get_plugin_details(
    call: Invocation, *, type: Annotated[str, Meta(description="A node type, as in list_plugins")]
) -> PluginDetails:
    """Describe a node type: what it emits, its ports, and the schema of its `config`."""
    return await service.get_plugin(call, type=type)


@tool(service.list_plugins)
async def get_plugin_creation_guide(
    call: Invocation,
    *,
    template_type: Annotated[str, Meta(description="trigger, processor, terminal or all")] = "all",
) -> PluginGuide:
    """Learn to write a new node type in Python, with a working template of each kind."""
    wanted = template_type.strip().lower() or "all"
    templates = {name: text for name, text in TEMPLATES.items() if wanted in (name, "all")}
    if not templates:
        known = ", ".join(TEMPLATES)
        raise Invalid(f"Unsupported template type: {template_type}. Valid types: {known}, all.")
    return PluginGuide(guidance=GUIDES["plugins"], templates=templates)
