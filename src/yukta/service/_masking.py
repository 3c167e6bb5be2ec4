"""A definition as it is shown: with the credentials that are written into it masked."""

from msgspec import structs

from yukta.expressions import MASK
from yukta.graph import Credential, Registry, at, fields_of
from yukta.model import Json, JsonObject, Node, Session, Steps, Workflow, copy_json


def masked_session(session: Session, registry: Registry) -> Session:
    workflows = {key: masked_workflow(each, registry) for key, each in session.workflows.items()}
    return structs.replace(session, workflows=workflows)


def masked_workflow(workflow: Workflow, registry: Registry) -> Workflow:
    nodes = [structs.replace(node, config=masked_config(node, registry)) for node in workflow.nodes]
    return structs.replace(workflow, nodes=nodes)


def masked_config(node: Node, registry: Registry) -> JsonObject:
    config: JsonObject = copy_json(node.config)
    for field in fields_of(node, registry):
        if credentials := field.credentials():
            put(config, field.steps, spliced(field.text, dict.fromkeys(credentials, MASK)))
    return config


def spliced(text: str, replacements: dict[Credential, str]) -> str:
    pieces, position = [], 0
    for (_, start, end), replacement in replacements.items():
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def put(config: JsonObject, steps: Steps, value: Json) -> None:
    at(config, steps[:-1])[steps[-1]] = value
