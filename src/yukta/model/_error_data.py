"""An error as JSON, for the journal and for the way between machines.

It comes back as its own class, with its text and with those of its arguments and attributes that
are JSON. No code is imported or run for it: a class that is not loaded is made anew from its name.
"""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, TypeAlias, cast

from msgspec import Meta, Struct

from ._errors import BadInput, YuktaError
from ._json import Json, JsonObject, copy_json, encode_json

_MOST_CLASSES = 32
_MOST_CAUSES = 8
_MOST_MEMBERS = 16
_LONGEST_TEXT = 2**20
_LARGEST_VALUE = 2**20
_MOST_MADE_UP = 1024
_MADE_UP = "_is_made_up"
_FIELDS_OF_OS_ERRORS = ("errno", "strerror", "filename")

_Word: TypeAlias = Annotated[str, Meta(pattern=r"\A[^\x00]{0,500}\Z")]
# The module and qualified name of a class, and then of its bases. An empty module matches any.
_Classes: TypeAlias = Annotated[tuple[tuple[_Word, _Word], ...], Meta(max_length=_MOST_CLASSES)]


class ErrorData(Struct, frozen=True, omit_defaults=True):
    """Changing this changes the store's format and the workers' protocol."""

    text: str
    classes: _Classes
    args: list[Json] | None = None
    fields: JsonObject = {}
    causes: Annotated[list[_Classes], Meta(max_length=_MOST_CAUSES)] = []
    members: Annotated[list["ErrorData"], Meta(max_length=_MOST_MEMBERS)] = []  # Of a group.
    trace: str = ""

    @classmethod
    def of(cls, error: BaseException, mask: Callable[[Json], Json] = lambda v: v) -> "ErrorData":
        """`mask` hides secrets in each text and value."""
        fields = {name: value for name, value in vars(error).items() if not name.startswith("__")}
        if isinstance(error, OSError) and error.errno is not None:
            fields |= {
                name: value for name in _FIELDS_OF_OS_ERRORS if (value := getattr(error, name))
            }
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        frames = [] if isinstance(error, YuktaError) else traceback.format_tb(error.__traceback__)
        return cls(
            text=mask(
                _encodable(error.message if isinstance(error, BaseExceptionGroup) else str(error))
            ),
            classes=_classes_of(error),
            args=mask(_those_in_json({"args": error.args}).get("args")),
            fields=mask(_those_in_json(fields)),
            causes=[_classes_of(cause) for cause in causes_of(error)],
            members=[cls.of(member, mask) for member in members[:_MOST_MEMBERS]],
            trace=mask(_encodable("".join(frames[-3:]))),
        )

    def error(self) -> Exception:
        if self.members:
            return ExceptionGroup(self.text, [member.error() for member in self.members])
        error = link = self._instance(_class_of(self.classes))
        if not _reads_as(error, self.text):
            error = link = self._instance(_with_plain_text(type(error)))
            error.args = (self.text,)
        for classes in self.causes:
            link.__cause__ = link = _blank(_with_plain_text(_class_of(classes)), self.text)
        if self.trace:
            error.add_note(f"It was first raised at:\n{self.trace}")
        return error

    def _instance(self, kind: type[Exception]) -> Exception:
        error = _blank(kind, *([self.text] if self.args is None else copy_json(self.args)))
        for name, value in copy_json(self.fields).items():
            if isinstance(error, OSError) and name in _FIELDS_OF_OS_ERRORS:
                setattr(error, name, value)
            else:
                vars(error)[name] = value
        return error


def causes_of(error: BaseException) -> Iterator[BaseException]:
    """The chain of `raise ... from`, which may be a cycle."""
    for _ in range(_MOST_CAUSES):
        if error.__cause__ is None:
            return
        yield (error := error.__cause__)


def _classes_of(error: BaseException) -> _Classes:
    bases = type(error).__mro__[:_MOST_CLASSES]
    return tuple((kind.__module__, kind.__qualname__) for kind in bases if kind is not object)


def _those_in_json(values: JsonObject) -> JsonObject:
    kept = {}
    for name, value in values.items():
        with suppress(BadInput):
            if len(encode_json(copy := copy_json(value))) <= _LARGEST_VALUE:
                kept[name] = copy
    return kept


def _encodable(text: str) -> str:
    return text[:_LONGEST_TEXT].encode(errors="backslashreplace").decode()


def _blank(kind: type[Exception], *args: Json) -> Exception:
    """Without its constructor, whose parameters need not be the error's `args`."""
    built_in: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: Exception = (OSError if issubclass(kind, OSError) else built_in).__new__(kind)
    error.args = args
    return error


def _reads_as(error: Exception, text: str) -> bool:
    with suppress(Exception):  # Its `__str__` may read an attribute that was not JSON.
        return str(error) == text
    return False


def _with_plain_text(kind: type[Exception]) -> type[Exception]:
    return _subclass(kind.__module__, kind.__qualname__, cast(Any, (kind,)))


def _class_of(classes: _Classes) -> type[Exception]:
    if classes and (own := _loaded(*classes[0])):
        return own
    found = [kind for names in classes if (kind := _loaded(*names))]
    bases = [kind for kind in found if not any(kind in other.__mro__[1:] for other in found)]
    missing = tuple(names for names in classes if not _loaded(*names))
    return _made_up(missing, tuple(dict.fromkeys(bases)) or (Exception,))


def _made_up(missing: _Classes, bases: tuple[type[Exception], ...]) -> type[Exception]:
    for module, name in reversed(missing):
        if name != BaseException.__name__:
            bases = (_subclass(module, name, cast(Any, bases)),)
    return bases[0]


@lru_cache(maxsize=_MOST_MADE_UP)
def _subclass(module: str, name: str, bases: tuple[Any, ...]) -> type[Exception]:
    """Its text is its one argument."""
    members = {
        "__module__": module,
        "__qualname__": name,
        "__str__": Exception.__str__,
        _MADE_UP: True,
    }
    try:
        return type(name.rpartition(".")[2], bases, members)
    except TypeError:  # No class can have these bases.
        return type(name.rpartition(".")[2], (Exception,), members)


def _loaded(module: str, name: str) -> type[Exception] | None:
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if found is None and ("." in name or module not in sys.modules):
        matches = (kind for kind in _descendants(Exception) if _is_named(kind, module, name))
        found = [None, *matches][-1]  # A function that ran twice has made two; the newer is in use.
    if isinstance(found, type) and issubclass(found, Exception):
        return None if issubclass(found, BaseExceptionGroup) else found
    return None


def _is_named(kind: type, module: str, name: str) -> bool:
    if _MADE_UP in vars(kind):
        return False
    return (
        (kind.__module__, kind.__qualname__) == (module, name) if module else kind.__name__ == name
    )


def _descendants(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for child in type.__subclasses__(kind):
        yield from _descendants(child)
