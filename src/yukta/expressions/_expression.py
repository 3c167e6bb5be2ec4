"""Expressions, alone or as the fields of an object, each compiled once to a Python function."""

from collections.abc import Callable, Collection, Mapping
from typing import Protocol

from yukta.model import Json, JsonObject, Message, shorten

from ._budget import MAX_DEPTH
from ._compiler import Compiler
from ._errors import ParseError
from ._inline import Value
from ._nest import nest
from ._roots import MESSAGE_FIELDS
from ._scope import Scope

_QUOTED_LENGTH = 200
_MOST_LINES = 25_000  # Python takes about 7 kB to compile each, and holds the GIL meanwhile.


class Evaluate(Protocol):
    def __call__(
        self, message: Message, scope: Scope, variables: Mapping[str, Json] | None = None
    ) -> Json: ...


class Expression:
    """An expression on a message or, given `names`, on a plain object with those keys.

    Making one raises `ParseError`, and evaluating it raises `EvaluationError`.
    """

    evaluate: Evaluate  # The generated function itself, so a call passes through no wrapper.
    is_deterministic: bool  # False if it calls `#now()` or `#uuid()`.

    def __init__(
        self, text: str, *, max_length: int = 10_000, names: Collection[str] | None = None
    ) -> None:
        from ._parser import parse  # Lark takes longer to import than all the rest.

        if len(text) > max_length:
            raise ParseError(
                f"The expression has {len(text):,} characters, and the limit is {max_length:,}"
            )
        self.text = text
        self._tree = parse(text)
        self.evaluate = function = self._compile(names)
        self._on_object = None if names is None else function

    def evaluate_on(self, root: JsonObject, scope: Scope | None = None) -> Json:
        """Evaluate with the keys of `root` as the bare names."""
        if self._on_object is None:
            self._on_object = self._compile(MESSAGE_FIELDS)
        return self._on_object(root, scope)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def _compile(self, names: Collection[str] | None) -> Callable[..., Json]:
        compiler = Compiler(names)
        value = compiler.whole(self._tree, self._describe())
        self.is_deterministic = compiler.is_deterministic
        return compiler.code.finish(value.name)

    def _describe(self, purpose: str = "") -> str:
        return f"Cannot evaluate `{shorten(self.text, _QUOTED_LENGTH)}`{purpose}"


class Projection:
    """An object whose fields are expressions, computed by one function. Dotted names nest."""

    evaluate: Callable[[Message, Scope], JsonObject]
    # On the payloads of many messages, up to the first that fails. `None` if it needs more of them.
    evaluate_each: Callable[[list[Json], Scope], list[Json]] | None

    def __init__(self, fields: Mapping[str, Expression]) -> None:
        _check_names(fields)
        compiler = Compiler()
        values = {}
        for name, field in fields.items():
            if len(compiler.code) > _MOST_LINES:
                raise ParseError(
                    f"The fields from '{shorten(name)}' on are too much for one node; "
                    "move them to another"
                )
            description = field._describe(f" for '{name}'")
            values[name] = compiler.whole(field._tree, description, depth=1 + name.count("."))

        def assemble(part: JsonObject | Value) -> Value:
            if isinstance(part, Value):
                return part
            return compiler.object_of([(key, assemble(item)) for key, item in part.items()])

        result = assemble(nest(values)).name
        self.evaluate = compiler.code.finish(result)
        self.evaluate_each = compiler.code.finish_in_bulk(result)


def _check_names(names: Collection[str]) -> None:
    for name in names:
        if name.count(".") >= MAX_DEPTH:
            raise ParseError(f"The field '{shorten(name)}' is nested more than {MAX_DEPTH} deep")
        parent = name
        while "." in parent:
            parent = parent.rpartition(".")[0]
            if parent in names:
                raise ParseError(f"The fields '{parent}' and '{name}' would overwrite each other")
