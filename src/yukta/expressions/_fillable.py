"""JSON values with placeholders in their strings."""

from collections.abc import Callable, Iterator

from yukta.model import BadInput, Json, Message, Steps, as_text, extend_path

from ._budget import MAX_CHARACTERS, MAX_DEPTH
from ._errors import ParseError
from ._scope import Scope
from ._text import Text


class Fillable:
    """A JSON value whose strings, at any depth, are filled as `Text`. Keys stay as they are."""

    def __init__(self, value: Json) -> None:
        self.source = value
        self.is_constant = True
        self.reads_message = False
        self._texts: list[Text] = []
        self._build = self._builder(value, ())

    def fill(self, message: Message | None, scope: Scope) -> Json:
        return self._build(iter(self._filled(message, scope)))

    def __repr__(self) -> str:
        return f"Fillable({self.source!r})"

    def _filled(self, message: Message | None, scope: Scope) -> list[Json]:
        values: list[Json] = []
        size = 0
        for text in self._texts:
            size += len(as_text(values[-1])) if values else 0
            if size > MAX_CHARACTERS:
                raise BadInput(f"The filled-in value grows past {MAX_CHARACTERS:,} characters")
            values.append(text.fill(message, scope))
        return values

    def _builder(self, value: Json, path: Steps) -> Callable[[Iterator[Json]], Json]:
        """A function that makes the value anew, from its filled strings in order."""
        if len(path) > 2 * MAX_DEPTH:
            raise ParseError(f"The value is nested more than {2 * MAX_DEPTH} deep")
        if isinstance(value, dict):
            fields = [(key, self._builder(item, (*path, key))) for key, item in value.items()]
            return lambda filled: {key: build(filled) for key, build in fields}
        if isinstance(value, list):
            items = [self._builder(item, (*path, place)) for place, item in enumerate(value)]
            return lambda filled: [build(filled) for build in items]
        if not isinstance(value, str):
            return lambda _: value
        try:
            text = Text(value)
        except ParseError as error:
            place = extend_path("", *path)
            raise ParseError(f"{place}: {error}" if place else str(error)) from None
        self.is_constant &= text.is_constant
        self.reads_message |= text.reads_message
        self._texts.append(text)
        return next
