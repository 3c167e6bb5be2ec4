"""A webhook's request, and the start payload and metadata that it becomes."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qs

from yukta.graph import names_a_credential
from yukta.model import Invalid, Json, JsonObject, Problem, read_json, without_reserved_keys

from ._signatures import Headers

_FORM = "application/x-www-form-urlencoded"
_MOST_FIELDS = 10_000


class Delivery(NamedTuple):
    """What was posted."""

    headers: Headers
    query: bytes
    body: bytes

    def read(self) -> tuple[JsonObject, JsonObject]:
        """The payload and the metadata. Keys such as `yukta.version` are not a sender's to set."""
        try:
            content, query = self._content(), _fields(self.query)
        except ValueError as error:
            raise Invalid("Invalid request body", [Problem("body", str(error))]) from None
        fields = content if isinstance(content, dict) else {"body": content}
        return (
            without_reserved_keys(fields),
            {"http.headers": _harmless(self.headers), "http.query": _harmless(query)},
        )

    def _content(self) -> Json:
        body = self.body.removeprefix(BOM_UTF8)
        kind = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        if not body.strip():
            return {}
        # `curl -d` calls its body a form, whatever it is.
        if kind.endswith(("/json", "+json")) or (kind in (_FORM, "") and body.lstrip()[0] in b"{["):
            return read_json(body, unique_keys=True)
        if kind != _FORM:
            return body.decode()
        match fields := _fields(body):
            case {"payload": str(document)} if len(fields) == 1 and document.startswith("{"):
                return read_json(document, unique_keys=True)  # As GitHub and Slack wrap their JSON.
        return fields


def _fields(encoded: bytes) -> JsonObject:
    """A name that is given more than once has a list."""
    fields = parse_qs(
        encoded.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS
    )
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def _harmless(fields: Mapping[str, Json]) -> JsonObject:
    return {name: value for name, value in fields.items() if not names_a_credential(name)}
