"""An expression once it is parsed."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import astuple

from yukta.model import Json

from ._budget import MAX_DEPTH
from ._errors import ParseError


class Expr(Struct, frozen=True):
    column: int


class Literal(Expr, frozen=True):
    value: Json


class Name(Expr, frozen=True):
    name: str


class Variable(Expr, frozen=True):
    name: str


class Function(Expr, frozen=True):
    name: str


class ListOf(Expr, frozen=True):
    items: tuple[Expr, ...]


class ObjectOf(Expr, frozen=True):
    entries: dict[str, Expr]


class Step(Expr, frozen=True):
    """Something done to the value of `subject`, which is evaluated first.

    A chain such as `a or b or c` or `a.b.c` is walked in a loop, so its length is not nesting.
    """

    subject: Expr


class Unary(Step, frozen=True):
    operator: str


class Binary(Step, frozen=True):
    operator: str
    right: Expr


class Logical(Step, frozen=True):
    operator: str
    right: Expr


class Default(Step, frozen=True):
    otherwise: Expr


class Conditional(Step, frozen=True):
    then: Expr
    otherwise: Expr


class Access(Step, frozen=True):
    null_safe: bool


class Field(Access, frozen=True):
    name: str


class Index(Access, frozen=True):
    key: Expr


class MethodCall(Access, frozen=True):
    name: str
    arguments: tuple[Expr, ...]


class Loop(Access, frozen=True):
    form: str  # ? all matches, ^ the first, $ the last, ! a value for each element.
    body: Expr


def check_depth(node: Expr, depth: int = 1) -> int:
    """How deep the tree goes. It bounds the depth of the code, and of the values it builds."""
    if depth > MAX_DEPTH:
        raise ParseError(f"The expression is nested more than {MAX_DEPTH} deep", node.column)
    chain = [node]
    while isinstance(node, Step):
        node = node.subject
        chain.append(node)
    deepest = depth
    for link in reversed(chain):
        # A projection can wrap all that the chain has built so far.
        base = deepest if isinstance(link, Loop) and link.form == "!" else depth
        deepest = max([deepest, *(check_depth(part, base + 1) for part in _operands(link))])
    return deepest


def _operands(node: Expr) -> Iterator[Expr]:
    """The nodes within one, apart from its subject."""
    for field in astuple(node)[2 if isinstance(node, Step) else 1 :]:
        if isinstance(field, Expr):
            yield field
        elif isinstance(field, tuple | dict):
            yield from field.values() if isinstance(field, dict) else field
