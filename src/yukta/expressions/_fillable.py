"""JSON values with placeholders in their strings."""

from yukta.model import Json, Message, Steps, extend_path

from ._budget import MAX_DEPTH
from ._errors import ParseError
from ._scope import Scope
from ._sources import Reader
from ._text import Text


class Fillable:
    """A JSON value whose strings, at any depth, are filled as `Text`. Keys stay as they are."""

    def __init__(self, value: Json) -> None:
        self.source = value
        self.is_constant = True
        self.reads_message = False
        self._fill = self._filler(value, ())

    def fill(self, message: Message | None, scope: Scope) -> Json:
        return self._fill(message, scope)

    def __repr__(self) -> str:
        return f"Fillable({self.source!r})"

    def _filler(self, value: Json, path: Steps) -> Reader:
        if len(path) > 2 * MAX_DEPTH:
            raise ParseError(f"The value is nested more than {2 * MAX_DEPTH} deep")
        if isinstance(value, dict):
            fields = [(key, self._filler(item, (*path, key))) for key, item in value.items()]
            return lambda message, scope: {key: fill(message, scope) for key, fill in fields}
        if isinstance(value, list):
            items = [self._filler(item, (*path, place)) for place, item in enumerate(value)]
            return lambda message, scope: [fill(message, scope) for fill in items]
        if not isinstance(value, str):
            return lambda message, scope: value
        try:
            text = Text(value)
        except ParseError as error:
            place = extend_path("", *path)
            raise ParseError(f"{place}: {error}" if place else str(error)) from None
        self.is_constant &= text.is_constant
        self.reads_message |= text.reads_message
        return text.fill
