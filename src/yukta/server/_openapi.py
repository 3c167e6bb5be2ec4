"""The OpenAPI document, from the table of routes and the annotations of their operations."""

import re
from datetime import datetime
from functools import reduce
from importlib.metadata import version
from operator import or_
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec

from yukta import service as ops
from yukta.graph import document_schemas
from yukta.model import JsonObject
from yukta.service import (
    REQUIRED,
    EventSource,
    Finished,
    Paged,
    Parameter,
    Reach,
    Runs,
    Started,
    Tagged,
)

from ._envelope import JSON, Error
from ._guard import HEALTH_PATH
from ._rest import routes_by_endpoint
from ._route import HEADERS, Place, Route
from ._routes import BARE
from ._streams import EVENT_STREAM

_COMPONENTS = "#/components/schemas/"
_TEXT = {"type": "string"}
_DOCUMENTS = {ops.apply_session: "SessionBody", ops.validate_workflow: "WorkflowBody"}
_STARTS: dict[object, dict[int, Any]] = {
    ops.start_run: {200: Finished, 202: Started},
    ops.start_batch: {202: Runs},
}
_RESPONSE_HEADERS: dict[object, JsonObject] = {
    Paged: {"X-Next-Cursor": {"description": "The `cursor` of the next page", "schema": _TEXT}},
    Tagged: {"ETag": {"description": "For the `If-Match` of a later save", "schema": _TEXT}},
}
_READ_ERRORS = {
    400: "The request is malformed or invalid",
    401: "The key is absent or unknown",
    403: "The key, the Host or the Origin is not allowed, or a reviewer vetoed the command",
    404: "Something that the request names does not exist",
    503: "The store is away",
}
_WRITE_ERRORS = {
    409: "The target's state rules the request out",
    412: "The session has changed since its ETag was read",
    413: "The body is too large",
    429: "There is no room for another run, or the server is shutting down",
}


def openapi_document() -> JsonObject:
    writer = _Writer()
    paths: dict[str, JsonObject] = {HEALTH_PATH: {"get": _health()}}
    for (method, path), routes in routes_by_endpoint().items():
        paths.setdefault(path, {})[method.lower()] = writer.operation(routes)
    error = {JSON: {"schema": writer.schema(Error)}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Yukta", "version": version("yukta")},
        "security": [{"bearer": []}, {"apiKey": []}, {}],
        "paths": paths,
        "components": {
            "schemas": writer.components | document_schemas(_COMPONENTS),
            "responses": {
                str(status): {"description": meaning, "content": error}
                for status, meaning in (_READ_ERRORS | _WRITE_ERRORS).items()
            },
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
            },
        },
    }


class _Writer:
    def __init__(self) -> None:
        self.components: JsonObject = {}

    def schema(self, annotation: Any) -> JsonObject:
        (schema,), found = msgspec.json.schema_components(
            [annotation], ref_template=_COMPONENTS + "{name}"
        )
        self.components |= found
        return schema

    def operation(self, routes: list[Route]) -> JsonObject:
        route = routes[0]
        is_command = route.operation in (ops.send_command, ops.repair_run)
        responses = self._responses(route)
        for stream in routes[1:]:
            responses["200"]["content"] |= self._responses(stream)["200"]["content"]
        errors = _READ_ERRORS if route.method == "GET" else _READ_ERRORS | _WRITE_ERRORS
        parameters = {each["name"]: each for found in routes for each in self._parameters(found)}
        described = {
            "operationId": "_".join([route.method.lower(), *re.findall(r"\w+", route.path)[1:]]),
            "tags": [route.path.split("/")[2]],
            "summary": (
                (route.make.__doc__ or "") if is_command else route.operation.description
            ).partition("\n")[0],
            "description": f"Needs the role {route.operation.role.name}.",
            "parameters": list(parameters.values()),
            "responses": responses
            | {str(status): {"$ref": f"#/components/responses/{status}"} for status in errors},
        }
        if body := self._body(route):
            is_required = Place.BODY in route.places.values() or bool(route.fields)
            described["requestBody"] = {
                "required": is_required,
                "content": {JSON: {"schema": body}},
            }
        return described

    def _parameters(self, route: Route) -> list[JsonObject]:
        parameters = [
            {
                "name": HEADERS.get(key, key),
                "in": place,
                "required": place is Place.PATH
                or (route.parameters[key].default is REQUIRED and key not in route.body_fields),
                "schema": self._argument(route.parameters[key], in_body=False),
            }
            for key, place in route.places.items()
            if place not in (Place.FIELD, Place.BODY)
        ]
        if get_origin(_answer_of(route)) is EventSource:
            parameters.append({"name": "Last-Event-ID", "in": "header", "schema": _TEXT})
        return parameters

    def _body(self, route: Route) -> JsonObject | None:
        if name := _DOCUMENTS.get(route.operation):
            return {"$ref": _COMPONENTS + name}
        if whole := route.keys_in(Place.BODY):
            return self._argument(route.parameters[whole[0]])
        if not route.body_fields:
            return None
        return {
            "type": "object",
            "properties": {key: self._argument(route.parameters[key]) for key in route.body_fields},
            "required": [key for key in route.fields if route.parameters[key].default is REQUIRED],
            "additionalProperties": False,
        }

    def _argument(self, parameter: Parameter, *, in_body: bool = True) -> JsonObject:
        annotation = parameter.annotation
        if get_origin(annotation) in (Union, UnionType):
            left_out = (NoneType,) if in_body else (NoneType, dict)  # Only a body holds an object.
            kinds = [
                kind for kind in get_args(annotation) if (get_origin(kind) or kind) not in left_out
            ]
            annotation = reduce(or_, kinds)
        schema = self.schema(annotation) | (
            {"format": "date-time"} if annotation is datetime else {}
        )
        return (
            schema
            if parameter.default in (REQUIRED, None)
            else schema | {"default": parameter.default}
        )

    def _responses(self, route: Route) -> JsonObject:
        answers = _STARTS.get(route.operation) or {200: _answer_of(route)}
        responses: JsonObject = {
            str(status): {
                "description": route.message,
                "headers": _RESPONSE_HEADERS.get(get_origin(answer), {}),
                "content": self._content(route, answer),
            }
            for status, answer in answers.items()
        }
        if get_origin(_answer_of(route)) is EventSource and route.operation.reach is Reach.RUN:
            responses["204"] = {"description": "The run has ended, and no event is left to send"}
        return responses

    def _content(self, route: Route, answer: Any) -> JsonObject:
        wrapper, inner = get_origin(answer), next(iter(get_args(answer)), None)
        if wrapper is EventSource:
            encoded = {"contentMediaType": JSON, "contentSchema": self.schema(inner)}
            text = _TEXT if inner is str else _TEXT | encoded
            return _object_of({"id": _TEXT, "data": text}, EVENT_STREAM)
        if answer is bytes:
            return {"text/plain": {"schema": _TEXT}}
        data = self.schema(inner if wrapper in (Paged, Tagged) else answer)
        if wrapper is Paged:
            data = {"type": "array", "items": data}
        if route.operation in BARE:
            return {JSON: {"schema": data}}
        fields = {"timestamp": _TEXT, "status": {"type": "integer"}, "message": _TEXT}
        return _object_of(fields if answer is NoneType else fields | {"data": data})


def _answer_of(route: Route) -> Any:
    return get_type_hints(route.operation.function)["return"]


def _object_of(fields: JsonObject, media_type: str = JSON) -> JsonObject:
    return {
        media_type: {"schema": {"type": "object", "properties": fields, "required": list(fields)}}
    }


def _health() -> JsonObject:
    content = _object_of({"status": {"enum": ["UP", "DOWN"]}})
    return {
        "operationId": "get_health",
        "tags": ["health"],
        "summary": "Ask whether the server takes work.",
        "security": [],
        "responses": {
            "200": {"description": "It does", "content": content},
            "403": {"$ref": "#/components/responses/403"},
            "503": {"description": "The store is away, or it is shutting down", "content": content},
        },
    }
