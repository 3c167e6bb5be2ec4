"""A route: where in a request each argument of an operation is found."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote

import attrs
import trio
from quart import Request

from yukta.graph import parse_document
from yukta.model import Invalid, Json, JsonObject, Problem, quoted, read_json
from yukta.service import Operation, Parameter, parameters_of, read_arguments


class Place(StrEnum):
    """A part of a request."""

    PATH = "path"
    QUERY = "query"
    HEADER = "header"
    FIELD = "field"  # Of a JSON object in the body.
    BODY = "body"


HEADERS = {"idempotencyKey": "Idempotency-Key", "ifMatch": "If-Match"}
_WHOLE_BODIES = {"document", "body"}
_MOST_UNKNOWN_FIELDS = 100
_SAFEGUARDS = {"dryrun": "dryRun", "doubts": "doubts", "latest": "latest"}


@attrs.frozen(slots=False, eq=False)
class Route:
    """Other than a GET, it takes the arguments of its query from a JSON body as well."""

    method: str
    path: str
    operation: Operation[..., Any]
    message: str = "OK"
    # The argument `command` or `query`, which the caller gives as the parameters of this function.
    make: Callable[..., object] | None = None
    fields: tuple[str, ...] = ()  # The arguments that are read from the body alone.

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return self._own | {
            key: parameter for key, parameter in self._ingredients.items() if key not in self._own
        }

    @cached_property
    def places(self) -> dict[str, Place]:
        in_path = re.findall(r"\{(\w+)\}", self.path)
        by_place = {
            Place.PATH: in_path,
            Place.HEADER: HEADERS,
            Place.BODY: _WHOLE_BODIES,
            Place.FIELD: self.fields,
        }
        return {
            key: next((place for place, keys in by_place.items() if key in keys), Place.QUERY)
            for key in self.parameters
        }

    @cached_property
    def body_fields(self) -> list[str]:
        if self.method == "GET" or Place.BODY in self.places.values():
            return []
        return self.keys_in(Place.FIELD) or self.keys_in(Place.QUERY)

    def keys_in(self, place: Place) -> list[str]:
        return [key for key, found in self.places.items() if found is place]

    async def arguments(self, request: Request, from_path: Mapping[str, str]) -> dict[str, Any]:
        """The operation's keyword arguments. Raises `Invalid`."""
        query = dict(
            parse_qsl(
                request.query_string.decode("latin-1"), keep_blank_values=self.method != "GET"
            )
        )
        if "cursor" in query:
            query["cursor"] = unquote(query["cursor"])  # As the header that gave it had to be.
        if self.method != "GET":
            self._refuse_stray_safeguards(query)
        values: JsonObject = {}
        for key, place in self.places.items():
            if place is Place.QUERY and key in query:
                values[key] = query[key]
            elif place is Place.HEADER:
                values[key] = request.headers.get(HEADERS[key])
        if "document" in self.places and "yaml" in request.mimetype:
            raise Invalid("The API takes JSON. To send a YAML file, use `yukta session apply`")
        from_body = {} if self.method == "GET" else await self._from_body(await request.body)
        if twice := [
            Problem(key, "is in both the query and the body") for key in from_body if key in values
        ]:
            raise Invalid("Validation failed", twice)
        arguments = read_arguments(self.parameters, {**values, **from_body, **from_path}, values)
        if self.make is not None:
            names = (each.name for key, each in self._ingredients.items() if key not in self._own)
            arguments[self._made] = self.make(
                **{name: arguments.pop(name) for name in names if name in arguments}
            )
        return arguments

    def _refuse_stray_safeguards(self, query: Mapping[str, str]) -> None:
        """Other unknown keys are ignored. Ignoring one of these could repeat a call unasked."""
        for key in query:
            meant = _SAFEGUARDS.get(re.sub("[-_]", "", key).lower())
            if meant and key not in self.places:
                fault = f"is spelled {meant}" if meant in self.places else "is not for this call"
                raise Invalid("Validation failed", [Problem(key, fault)])

    async def _from_body(self, body: bytes) -> JsonObject:
        if "document" in self.places:  # Written by hand, so its faults get a line and a column.
            await trio.to_thread.run_sync(parse_document, body, "body")
            return {"document": _json_object(body)}
        given = _json_object(body) if body.strip() else {}
        if "body" in self.places:
            return {"body": given}
        if unknown := [key for key in given if key not in self.body_fields]:
            problems = (
                Problem(key, f"Unknown field: {quoted(key)}")
                for key in unknown[:_MOST_UNKNOWN_FIELDS]
            )
            raise Invalid("Invalid request body", problems)
        return given

    @cached_property
    def _made(self) -> str:
        return "query" if self.method == "GET" else "command"

    @cached_property
    def _own(self) -> dict[str, Parameter]:
        own = parameters_of(self.operation.function)
        if self.make is not None:
            del own[self._made]
        return own

    @cached_property
    def _ingredients(self) -> dict[str, Parameter]:
        return parameters_of(self.make) if self.make else {}


def _json_object(body: bytes) -> JsonObject:
    try:
        value: Json = read_json(body.removeprefix(BOM_UTF8), unique_keys=True)
    except ValueError as error:
        raise Invalid("Invalid request body", [Problem("body", str(error))]) from None
    if not isinstance(value, dict):
        raise Invalid(
            "Invalid request body", [Problem("body", f"expected an object, not {quoted(value)}")]
        )
    return value
