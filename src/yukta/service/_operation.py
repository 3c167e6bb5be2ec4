"""An operation is a function and the rule for who may call it. No way in goes around the rule."""

import inspect
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from msgspec import Struct

from yukta.model import Forbidden, NotFound

from ._access import Caller, Role
from ._service import Invocation

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class View(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The base of what operations answer. A field at its default is left off the wire."""


class Reach(Enum):
    """What an operation touches, and so what a key limited to some sessions may do with it."""

    CATALOGUE = auto()  # Nothing of any session: it may call.
    SESSION = auto()  # The session `session_id`: it may, for its own.
    RUN = auto()  # The run `execution_id`: it may, and another session's run is not found.
    SERVER = auto()  # Any session: it may not.


class Operation(Generic[Arguments, Answer]):
    """Call it with an `Invocation` and keyword arguments."""

    def __init__(
        self,
        function: Callable[Concatenate[Invocation, Arguments], Awaitable[Answer]],
        role: Role,
        reach: Reach,
        mcp_role: Role,
    ) -> None:
        self.function = function
        self.name = function.__name__
        self.description = inspect.getdoc(function) or ""
        self.role = role
        self.reach = reach
        self.mcp_role = mcp_role

    def admit(self, caller: Caller, session_id: object = None) -> None:
        """The checks that need no store, for an interface to make before it reads arguments."""
        needed = self.mcp_role if caller.over_mcp else self.role
        if caller.role < needed:
            raise Forbidden(f"This needs the role {needed.name}; the key has {caller.role.name}")
        if caller.sessions is None:
            return
        if self.reach is Reach.SERVER:
            raise Forbidden("This is not open to a key that is limited to some sessions")
        if session_id is not None and not (
            isinstance(session_id, str) and caller.reaches(session_id)
        ):
            raise Forbidden(f"The key does not reach the session {session_id}")

    async def __call__(
        self, call: Invocation, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Answer:
        given: dict[str, Any] = kwargs
        session_id = given["session_id"] if self.reach is Reach.SESSION else given.get("session_id")
        self.admit(call.caller, session_id)
        if self.reach is Reach.RUN:
            await _require_own_run(call, given["execution_id"], session_id)
        return await self.function(call, *args, **kwargs)


def operation(
    role: Role, reach: Reach, *, mcp_role: Role | None = None
) -> Callable[
    [Callable[Concatenate[Invocation, Arguments], Awaitable[Answer]]], Operation[Arguments, Answer]
]:
    """Declare `async function(call, *, ...)`. Its annotations say how its arguments are read."""
    return lambda function: Operation(function, role, reach, mcp_role or role)


async def _require_own_run(call: Invocation, execution_id: str, session_id: str | None) -> None:
    if session_id is not None or call.caller.sessions is not None:
        owner = (await call.engine.history.row(execution_id)).session_id
        if session_id not in (None, owner) or not call.caller.reaches(owner):
            raise NotFound(f"Execution not found: {execution_id}")
