"""From a syntax tree to straight-line Python, with one variable for each value.

`payload.n + 1` becomes, in outline:

    try: v1 = message.payload[key]
    except (KeyError, TypeError): v1 = field(message.payload, key)
    if not (v1 is a number and (v2 := v1 + one) is small): v2 = add(v1, one, budget)

Values are only ever subscripted, compared and handed to helpers. No attribute of one is read.
"""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, ClassVar

from yukta.model import shorten

from . import _inline, _operators, _roots
from . import _syntax as syntax
from ._budget import MAX_DEPTH
from ._code import BUDGET, Code
from ._errors import ParseError, suggest
from ._inline import Value
from ._methods import call

_MAX_NESTED_LOOPS = 8


class Compiler:
    """Writes expressions into one function. With `names`, its input is a plain object."""

    def __init__(self, names: Collection[str] | None = None) -> None:
        self.code = Code()
        self.is_deterministic = True
        self._names = names
        self._elements: list[Value] = []  # `#this` of each loop being written.
        self._held: set[tuple[str, ...]] = set()  # The paths that lists and objects hold,
        self._opened: set[tuple[str, ...]] = set()  # and those that they hold a part of.
        self._may_deepen = False  # Whether a part of the input may end up deeper than it was.

    def whole(self, tree: syntax.Expr, description: str, *, depth: int = 0) -> Value:
        """Write a whole expression, whose failures are reported under `description`.

        With a `depth`, its value is held that many levels down in an object.
        """
        self._may_deepen = False
        self.code.begin(description)
        value = self._hold(tree, depth) if depth else self._write(tree)
        if self._may_deepen:  # Or a line of nodes could wrap a payload again and again.
            _inline.limit_depth(self.code, value)
        return value

    def _write(self, node: syntax.Expr) -> Value:
        steps: list[syntax.Step] = []
        while isinstance(node, syntax.Step) and not _is_root_field(node):
            steps.append(node)
            node = node.subject
        value = self._LEAVES[type(node)](self, node)
        for step in reversed(steps):
            value = self._step(step, value)
        return value

    def _step(self, step: syntax.Step, subject: Value) -> Value:
        write = self._STEPS[type(step)]
        if not (isinstance(step, syntax.Access) and step.null_safe):
            return write(self, step, subject)
        result = self.code.assign("None")
        with self.code.block(f"if {subject.name} is not None"):
            value = write(self, step, subject)
            self.code.line(f"{result} = {value.name}")
        return Value(result, is_paid=value.is_paid, path=value.path)

    def _hold(self, node: syntax.Expr, depth: float = math.inf) -> Value:
        """Write a value that goes into a list or object, which must not grow by it for free.

        Parts of the input that do not overlap are free: together they are no larger than it is.
        """
        value = self._write(node)
        depth_in_payload = len(value.path or ()) - len(("message", "payload"))
        self._may_deepen |= not value.is_paid and depth > depth_in_payload
        if not value.is_paid and not self._claim(value.path):
            _inline.weigh(self.code, value)
        return value

    def _claim(self, path: tuple[str, ...] | None) -> bool:
        if path is None or (self._elements and path[0] != self._elements[-1].name):
            return False
        parents = [path[:length] for length in range(1, len(path) + 1)]
        if path in self._opened or not self._held.isdisjoint(parents):
            return False
        self._held.add(path)
        self._opened.update(parents)
        return True

    def _truth(self, value: Value, user: str) -> str:
        if value.kind is not bool:
            fault = self.code.invoke(_operators.not_boolean, value.name, self.code.constant(user))
            self.code.line(f"if type({value.name}) is not bool: raise {fault}")
        return value.name

    def _literal(self, node: syntax.Literal) -> Value:
        return _inline.literal(self.code, node.value)

    def _name(self, node: syntax.Name) -> Value:
        if self._elements:
            return self._key(self._elements[-1], node.name, _operators.element_field)
        return self._root_field(node)

    def _root_field(self, node: syntax.Name | syntax.Field) -> Value:
        name = node.name
        if self._names is not None and name in self._names:
            return self._key(Value("message", path=("message",)), name, _operators.field)
        if name == "start":
            source = self.code.invoke(_roots.start_payload, "scope", steps=2)
        elif self._names is None and name in _roots.DIRECT_FIELDS:
            return Value(_roots.DIRECT_FIELDS[name], path=("message", name))
        elif self._names is None and name in _roots.MESSAGE_FIELDS:
            source = self.code.invoke(_roots.MESSAGE_FIELDS[name], "message", steps=30)
        else:
            known = _roots.MESSAGE_NAMES if self._names is None else self._names
            hint = f"write payload.{name} for a field, or '{name}' for a string"
            hint = hint if self._names is None else f"there are {', '.join(known)}"
            hint = suggest(name, known, hint)
            raise ParseError(f"Unknown name '{shorten(name)}'", node.column, hint)
        return Value(self.code.assign(source), path=("message", name))

    def _variable(self, node: syntax.Variable) -> Value:
        if node.name == "this" and self._elements:
            return self._elements[-1]
        if node.name in _roots.LOOP_VARIABLES:
            name = self.code.constant(node.name)
            source = self.code.invoke(_roots.loop_variable, "variables", name)
        elif self._names is None:
            source = self.code.invoke(_roots.whole_message, "message", steps=150)
        else:
            source = "message"
        return Value(self.code.assign(source))

    def _function(self, node: syntax.Function) -> Value:
        self.is_deterministic = False
        source = self.code.invoke(_roots.FUNCTIONS[node.name], steps=80)
        return Value(self.code.assign(source), str, is_paid=True)

    def _list(self, node: syntax.ListOf) -> Value:
        items = [self._hold(item).name for item in node.items]
        self.code.steps += 3 + len(items)
        return Value(self.code.assign(f"[{', '.join(items)}]"), list, is_paid=True)

    def _object(self, node: syntax.ObjectOf) -> Value:
        return self.object_of([(key, self._hold(item)) for key, item in node.entries.items()])

    def object_of(self, entries: Iterable[tuple[str, Value]]) -> Value:
        pairs = [f"{self.code.constant(key)}: {value.name}" for key, value in entries]
        self.code.steps += 6 + len(pairs)
        return Value(self.code.assign("{" + ", ".join(pairs) + "}"), dict, is_paid=True)

    def _unary(self, node: syntax.Unary, subject: Value) -> Value:
        if node.operator == "!":
            return Value(self.code.assign(f"not {self._truth(subject, '!')}"), bool, is_paid=True)
        sign = self.code.constant(node.operator)
        source = self.code.invoke(_operators.signed, subject.name, sign, BUDGET)
        return Value(self.code.assign(source), subject.kind, is_paid=True)

    def _binary(self, node: syntax.Binary, left: Value) -> Value:
        right = self._write(node.right)
        if node.operator in _operators.COMPARISONS:
            return _inline.comparison(self.code, node.operator, left, right)
        return _inline.arithmetic(self.code, node.operator, left, right, bool(self._elements))

    def _logical(self, node: syntax.Logical, left: Value) -> Value:
        user = f"'{node.operator}'"
        result = self.code.assign(self._truth(left, user))
        with self.code.block(f"if {result}" if node.operator == "and" else f"if not {result}"):
            self.code.line(f"{result} = {self._truth(self._write(node.right), user)}")
        return Value(result, bool, is_paid=True)

    def _default(self, node: syntax.Default, subject: Value) -> Value:
        result = self.code.assign(subject.name)
        with self.code.block(f"if {result} is None or {result} == ''"):
            self.code.line(f"{result} = {self._write(node.otherwise).name}")
        return Value(result)

    def _conditional(self, node: syntax.Conditional, condition: Value) -> Value:
        result, is_paid = self.code.variable(), True
        test = self._truth(condition, "the condition before '?'")
        for header, branch in ((f"if {test}", node.then), ("else", node.otherwise)):
            with self.code.block(header):
                value = self._write(branch)
                self.code.line(f"{result} = {value.name}")
            is_paid &= value.is_paid
        return Value(result, is_paid=is_paid)

    def _field(self, node: syntax.Field, subject: Value) -> Value:
        return self._key(subject, node.name, _operators.field)

    def _key(self, subject: Value, name: str, otherwise: Callable[..., object]) -> Value:
        # Of all JSON values only an object takes a string as a subscript, so none is checked.
        key, result = self.code.constant(name), self.code.variable()
        self.code.line(f"try: {result} = {subject.name}[{key}]")
        fallback = self.code.invoke(otherwise, subject.name, key, steps=12 * (name == "length"))
        self.code.line(f"except (KeyError, TypeError): {result} = {fallback}")
        return Value(result, path=_extended(subject.path, name))

    def _index(self, node: syntax.Index, subject: Value) -> Value:
        owner, key = subject.name, self._write(node.key)
        source = self.code.invoke(_operators.index, owner, key.name, BUDGET, steps=4)
        if isinstance(node.key, syntax.Literal) and key.kind is str:
            source = f"dict.get({owner}, {key.name}) if type({owner}) is dict else {source}"
            return Value(self.code.assign(source), path=_extended(subject.path, node.key.value))
        return Value(self.code.assign(source))

    def _call(self, node: syntax.MethodCall, subject: Value) -> Value:
        arguments = [self._write(argument).name for argument in node.arguments]
        name = self.code.constant(node.name)
        source = self.code.invoke(call, name, BUDGET, subject.name, *arguments, steps=12)
        return Value(self.code.assign(source))

    def _loop(self, node: syntax.Loop, subject: Value) -> Value:
        if len(self._elements) == _MAX_NESTED_LOOPS:
            problem = f"More than {_MAX_NESTED_LOOPS} selections or projections are nested"
            raise ParseError(problem, node.column)
        code, element = self.code, self.code.variable()
        result = code.assign("[]" if node.form in "?!" else "None")
        self._elements.append(Value(element, path=(element,)))
        with code.priced() as steps_each:
            items = code.invoke(_operators.elements, subject.name, steps_each, BUDGET)
            items = f"reversed({items})" if node.form == "$" else items
            with code.block(f"for {element} in {items}"):
                if node.form == "!":
                    code.line(f"{result}.append({self._hold(node.body).name})")
                else:
                    test = self._truth(self._write(node.body), "a selection")
                    take = ".append({})" if node.form == "?" else " = {}; break"
                    code.line(f"if {test}: {result}{take.format(element)}")
        self._elements.pop()
        return Value(result)

    _LEAVES: ClassVar[dict[type, Callable[["Compiler", Any], Value]]] = {
        syntax.Literal: _literal,
        syntax.Name: _name,
        syntax.Field: _root_field,
        syntax.Variable: _variable,
        syntax.Function: _function,
        syntax.ListOf: _list,
        syntax.ObjectOf: _object,
    }
    _STEPS: ClassVar[dict[type, Callable[["Compiler", Any, Value], Value]]] = {
        syntax.Unary: _unary,
        syntax.Binary: _binary,
        syntax.Logical: _logical,
        syntax.Default: _default,
        syntax.Conditional: _conditional,
        syntax.Field: _field,
        syntax.Index: _index,
        syntax.MethodCall: _call,
        syntax.Loop: _loop,
    }


def _is_root_field(node: syntax.Step) -> bool:
    is_root = isinstance(node.subject, syntax.Variable) and node.subject.name == "root"
    return is_root and isinstance(node, syntax.Field)


def _extended(path: tuple[str, ...] | None, key: str) -> tuple[str, ...] | None:
    return (*path, key) if path and len(path) < MAX_DEPTH else None
