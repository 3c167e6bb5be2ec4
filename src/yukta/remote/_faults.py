"""An error on its way between machines. It keeps all that a failure policy can ask about."""

import traceback
from functools import lru_cache
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from yukta.engine import sole
from yukta.model import BadInput, CallFailed, Fatal, InDoubt, YuktaError

_MOST_KINDS = 32
_MOST_CAUSES = 8
_LONGEST_TEXT = 2**20
_KNOWN: dict[tuple[str, str], type[Exception]] = {
    (kind.__module__, kind.__name__): kind
    for base in (BadInput, CallFailed, InDoubt, Fatal, TimeoutError)
    for kind in base.__mro__
    if issubclass(kind, Exception)
}

_Word: TypeAlias = Annotated[str, Meta(pattern=r"\A[^\x00]{1,500}\Z")]
_Kinds: TypeAlias = Annotated[tuple[tuple[_Word, _Word], ...], Meta(max_length=_MOST_KINDS)]


class Fault(Struct, frozen=True):
    """No code is loaded for it: a class that is not one of ours is made anew from its name."""

    text: str
    # For the error and then each of its causes: the module and name of its class and its bases.
    kinds: Annotated[list[_Kinds], Meta(min_length=1, max_length=_MOST_CAUSES)]
    trace: str = ""
    retry_after: float | None = None
    retryable: bool = True

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        chain = [error := sole(error)]
        while (cause := chain[-1].__cause__) and len(chain) < _MOST_CAUSES:
            chain.append(cause)
        kinds = [
            tuple((kind.__module__, kind.__name__) for kind in type(link).__mro__[:-2])
            for link in chain
        ]
        frames = [] if isinstance(error, YuktaError) else traceback.format_tb(error.__traceback__)
        advice = (error.retry_after, error.retryable) if isinstance(error, CallFailed) else ()
        text, trace = _sendable(str(error)), _sendable("".join(frames[-3:]))
        return cls(text, [some[:_MOST_KINDS] for some in kinds], trace, *advice)

    def error(self) -> Exception:
        error = link = _class_of(self.kinds[0])(self.text)
        for kinds in self.kinds[1:]:
            link.__cause__ = link = _class_of(kinds)(self.text)
        if isinstance(error, CallFailed):
            error.retry_after, error.retryable = self.retry_after, self.retryable
        if self.trace:
            error.add_note(f"It was raised on another machine, at:\n{self.trace}")
        return error


@lru_cache(maxsize=256)
def _class_of(kinds: _Kinds) -> type[Exception]:
    made = next((_KNOWN[kind] for kind in kinds if kind in _KNOWN), Exception)
    for module, name in reversed(kinds):
        if (module, name) not in _KNOWN:
            made = type(name, (made,), {"__module__": module})
    return made


def _sendable(text: str) -> str:
    return text[:_LONGEST_TEXT].encode(errors="replace").decode()
