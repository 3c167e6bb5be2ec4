"""An expression once it is parsed."""

from msgspec import Struct

from yukta.model import Json


class Node(Struct, frozen=True):
    column: int


class Literal(Node, frozen=True):
    value: Json


class Name(Node, frozen=True):
    name: str


class Variable(Node, frozen=True):
    name: str


class Function(Node, frozen=True):
    name: str


class ListOf(Node, frozen=True):
    items: tuple[Node, ...]


class ObjectOf(Node, frozen=True):
    entries: dict[str, Node]


class Step(Node, frozen=True):
    """Something done to the value of `subject`, which is evaluated first.

    A chain such as `a or b or c` or `a.b.c` is walked in a loop, so its length is not nesting.
    """

    subject: Node


class Unary(Step, frozen=True):
    operator: str


class Binary(Step, frozen=True):
    operator: str
    right: Node


class Logical(Step, frozen=True):
    operator: str
    right: Node


class Default(Step, frozen=True):
    otherwise: Node


class Conditional(Step, frozen=True):
    then: Node
    otherwise: Node


class Access(Step, frozen=True):
    null_safe: bool


class Field(Access, frozen=True):
    name: str


class Index(Access, frozen=True):
    key: Node


class Call(Access, frozen=True):
    name: str
    arguments: tuple[Node, ...]


class Loop(Access, frozen=True):
    form: str  # ? all matches, ^ the first, $ the last, ! a value for each element.
    body: Node
