"""From text to a syntax tree, with every mistake that needs no data to be seen."""

import re
import threading
from functools import cache
from typing import cast

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from yukta.model import NUMBER_TYPES, Number, shorten

from . import _syntax as syntax
from ._errors import ParseError, require_unicode, suggest
from ._methods import METHODS
from ._numbers import bounded, negated, to_number
from ._regex import compile_regex
from ._roots import FUNCTIONS, LOOP_VARIABLES
from ._syntax import Expr
from ._values import to_text

# The lexer offers only the tokens that fit where it stands, so `payload.mod` is a field.
_GRAMMAR = r"""
?start: choice
?choice: either
    | either QUESTION choice ":" choice         -> conditional
    | either ELVIS choice                       -> default
?either: both | either OR both                  -> logical
?both: relation | both AND relation             -> logical
?relation: sum | sum RELATION sum               -> binary
?sum: product | sum SIGN product                -> binary
?product: power | product TIMES power           -> binary
?power: unary | unary POWER power               -> binary
?unary: access | (NOT | SIGN) unary             -> unary
?access: atom
    | access DOT NAME                           -> field
    | access DOT NAME "(" [items] ")"           -> call
    | access INDEX choice "]"                   -> index
    | access LOOP choice "]"                    -> loop
?atom: "(" choice ")"
    | (NUMBER | STRING | WORD)                  -> literal
    | NAME                                      -> name
    | VARIABLE                                  -> variable
    | VARIABLE "(" [items] ")"                  -> function
    | BRACE [items] "}"                         -> list_of
    | BRACE (":" | entry ("," entry)*) "}"      -> object_of
items: choice ("," choice)*
entry: (KEY | STRING | NUMBER) ":" choice

QUESTION: "?"
BRACE: "{"
POWER: "^"
SIGN: /[+-]/
ELVIS.2: "?:"
DOT.2: /\??\./
INDEX.3: /(\?\.)?\[/
LOOP.3: /\??\.[?^$!]\[/
OR.2: /\|\||or\b/i
AND.2: /&&|and\b/i
NOT.2: /!(?!=)|not\b/i
RELATION.2: /[=!<>]=|[<>]|(eq|ne|lt|le|gt|ge|matches|between)\b/i
TIMES.2: /[*\/%]|(div|mod)\b/i
WORD.2: /(true|false|null)\b/i
KEY.3: /[^\W\d]\w*(?=\s*:)/
NAME: /[^\W\d]\w*/
VARIABLE: /#[^\W\d]\w*/
NUMBER: /0x[0-9a-f]+l?|[0-9]+(l|(\.[0-9]+)?(e[+-]?[0-9]+)?[df]?)/i
STRING: /'[^']*(''[^']*)*'|"[^"]*(""[^"]*)*"/
%ignore /\s+/
"""
_WORDS = {"true": True, "false": False, "null": None}
_SYNONYMS = {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "div": "/",
    "mod": "%",
    "not": "!",
    "&&": "and",
    "||": "or",
}
_NO_CODE = "an expression has no types, constructors, beans or free functions, only methods"
# A guess at the mistake, by the text before the place where parsing stopped and the text from it.
_HINTS = (
    ("", r"\$\{", "${...} is for text; in an expression, write the path alone"),
    ("[=!]=", "=", "write == or !="),
    ("", "=", "compare with ==; an expression cannot assign"),
    ("", r"&(?!&)|\|(?!\|)", "write && or ||"),
    ("", "['\"](?!.*['\"])", "the string is not closed"),
    (r"\\['\"]", "", "a backslash escapes nothing; double the quote to embed it"),
    ("", "[\u2018\u2019\u201c\u201d`]", "strings take straight quotes, ' or \""),
    ("", r"[<>]|[=!]=", "comparisons do not chain; join them with 'and'"),
    ("", r"\[", "a list is written {1, 2}"),
    ("", r"in\b", "write list.contains(value)"),
    (r"\.", r"\d", "write list[0] for an element, and 0.5 for a half"),
    (r"\bnew ", "", _NO_CODE),
    ("", "[(@]", _NO_CODE),
)
_lock = threading.Lock()


def parse(text: str) -> Expr:
    """Raises `ParseError`."""
    require_unicode(text)
    if not text.strip():
        raise ParseError("The expression is empty")
    with _lock:  # Only the building needs it: a parse keeps its state to itself.
        parser = _parser()
    try:
        tree = cast(Expr, parser.parse(text))
    except UnexpectedInput as error:
        raise _explain(error, text) from None
    syntax.check_depth(tree)
    return tree


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Builder())


def _explain(error: UnexpectedInput, text: str) -> ParseError:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        wanted = {"NAME": "a name or value", "RPAR": ")", "RSQB": "]", "RBRACE": "}", "COLON": ":"}
        accepted = error.accepts or error.expected
        hint = next((f"{word} is missing" for kind, word in wanted.items() if kind in accepted), "")
        return ParseError("The expression ends too soon", len(text.rstrip()) + 1, hint)
    position = error.pos_in_stream or 0
    before, rest = text[:position], text[position:]
    hints = (
        hint
        for behind, ahead, hint in _HINTS
        if re.search(behind + r"\Z", before) and re.match(ahead, rest)
    )
    found = error.token if isinstance(error, UnexpectedToken) else rest[0]
    return ParseError(f"Unexpected `{shorten(found)}`", position + 1, next(hints, ""))


def _column(token: Token) -> int:
    return (token.start_pos or 0) + 1


def _operator(token: Token) -> str:
    return _SYNONYMS.get(token.lower(), token.lower())


def _number(text: str) -> Number:
    if text.startswith("0x"):
        return bounded(int(text.removesuffix("l"), 16))
    number = to_number(text.rstrip("ldf"))
    return bounded(float(number)) if text[-1] in "df" else number


def _check_pattern(pattern: Expr) -> None:
    if isinstance(pattern, syntax.Literal) and type(pattern.value) is str:
        try:
            compile_regex(pattern.value, groups=False)
        except ParseError as error:
            raise ParseError(error.problem, pattern.column, error.hint) from None


@v_args(inline=True)
class _Builder(Transformer[Token, Expr]):
    """One method for each rule of the grammar."""

    def literal(self, token: Token) -> syntax.Literal:
        column = _column(token)
        if token.type == "STRING":
            return syntax.Literal(column, token[1:-1].replace(token[0] * 2, token[0]))
        if token.type == "WORD":
            return syntax.Literal(column, _WORDS[token.casefold()])
        try:
            return syntax.Literal(column, _number(token.lower()))
        except OverflowError:
            raise ParseError("The number is too large", column) from None

    def name(self, token: Token) -> Expr:
        return syntax.Name(_column(token), str(token))

    def variable(self, token: Token) -> Expr:
        if token[1:] not in ("root", "this", *LOOP_VARIABLES):
            raise self._unknown(token)
        return syntax.Variable(_column(token), token[1:])

    def function(self, token: Token, arguments: tuple[Expr, ...] | None) -> Expr:
        if token[1:] not in FUNCTIONS:
            raise self._unknown(token)
        if arguments:
            raise ParseError(f"{token}() takes no arguments", _column(token))
        return syntax.Function(_column(token), token[1:])

    def items(self, *items: Expr) -> tuple[Expr, ...]:
        return items

    def entry(self, key: Token, value: Expr) -> tuple[str, Expr]:
        return str(key) if key.type == "KEY" else to_text(self.literal(key).value), value

    def list_of(self, brace: Token, items: tuple[Expr, ...] | None) -> Expr:
        return syntax.ListOf(_column(brace), items or ())

    def object_of(self, brace: Token, *entries: tuple[str, Expr]) -> Expr:
        if len(dict(entries)) < len(entries):
            raise ParseError("A key appears twice in the object", _column(brace))
        return syntax.ObjectOf(_column(brace), dict(entries))

    def unary(self, token: Token, operand: Expr) -> Expr:
        if (
            token == "-"
            and isinstance(operand, syntax.Literal)
            and type(operand.value) in NUMBER_TYPES
        ):
            return syntax.Literal(_column(token), negated(operand.value))
        return syntax.Unary(_column(token), operand, _operator(token))

    def binary(self, left: Expr, token: Token, right: Expr) -> Expr:
        if _operator(token) == "matches":
            _check_pattern(right)
        return syntax.Binary(_column(token), left, _operator(token), right)

    def logical(self, left: Expr, token: Token, right: Expr) -> Expr:
        return syntax.Logical(_column(token), left, _operator(token), right)

    def default(self, subject: Expr, token: Token, otherwise: Expr) -> Expr:
        return syntax.Default(_column(token), subject, otherwise)

    def conditional(self, condition: Expr, token: Token, then: Expr, otherwise: Expr) -> Expr:
        return syntax.Conditional(_column(token), condition, then, otherwise)

    def field(self, subject: Expr, dot: Token, name: Token) -> Expr:
        return syntax.Field(_column(name), subject, dot == "?.", str(name))

    def index(self, subject: Expr, token: Token, key: Expr) -> Expr:
        return syntax.Index(_column(token), subject, token[0] == "?", key)

    def loop(self, subject: Expr, token: Token, body: Expr) -> Expr:
        return syntax.Loop(_column(token), subject, token[0] == "?", token[-2], body)

    def call(self, subject: Expr, dot: Token, name: Token, items: tuple[Expr, ...] | None) -> Expr:
        column, arguments = _column(name), items or ()
        if name not in METHODS:
            raise ParseError(f"Unknown method '{shorten(name)}'", column, suggest(name, METHODS))
        counts = {count for method in METHODS[name].values() for count in method.argument_counts}
        if len(arguments) not in counts:
            wanted = " or ".join(map(str, sorted(counts)))
            problem = f"Wrong number of arguments for {name}()"
            raise ParseError(problem, column, f"it takes {wanted}, not {len(arguments)}")
        if name in ("matches", "split"):
            _check_pattern(arguments[0])
        return syntax.MethodCall(column, subject, dot == "?.", str(name), arguments)

    def _unknown(self, token: Token) -> ParseError:
        known = [f"#{name}" for name in ("root", "this", *LOOP_VARIABLES)]
        known += [f"#{name}()" for name in FUNCTIONS]
        hint = suggest(token, known, f"there are {', '.join(known)}; fields take no #")
        return ParseError(f"Unknown '{shorten(token)}'", _column(token), hint)
