"""What several node types do alike."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, TypeAlias

from yukta.expressions import Expression, ParseError
from yukta.model import DEFAULT_PORT, ERROR_PORT, BadInput, Failure, Json, JsonObject, extend_path
from yukta.plugin import Context, OptionError, Output, Site

FailureMode: TypeAlias = Literal["ERROR", "CONTINUE"]

DEFAULT_MAX_BYTES = 10 * 2**20


def failed(port: str, error: Exception, context: Context) -> Output:
    """The message in hand, sent down `port` with its failure fields filled in."""
    return Output(port=port, failure=Failure(context.node_id, "PROCESSING_FAILED", str(error)))


def failure_port(error_port: str | None, is_strict: bool) -> str | None:
    """Where a message goes that cannot be evaluated. With no edge there, it counts as failed."""
    return error_port or (None if is_strict else ERROR_PORT)


def set_aside(error: BadInput, error_port: str | None, is_strict: bool, context: Context) -> Output:
    """Send the message to the node's `failure_port` or, with none, fail it."""
    if port := failure_port(error_port, is_strict):
        return failed(port, error, context)
    raise error


def check_routing(option: str, routes: bool, failure_mode: FailureMode) -> None:
    """A failure that ends the message never reaches the port `failure`."""
    if routes and failure_mode != "CONTINUE":
        raise OptionError(option, "needs failureMode CONTINUE")


def routed_ports(routes: bool) -> tuple[str, ...]:
    return ("success", "failure") if routes else (DEFAULT_PORT,)


def routed_port(routes: bool, success: bool) -> str:
    return ("success" if success else "failure") if routes else DEFAULT_PORT


def as_object(payload: Json) -> JsonObject:
    """A payload as the input of a workflow or a tool, which has to be an object."""
    return payload if isinstance(payload, dict) else {"input": payload}


@contextmanager
def checking(option: str) -> Iterator[None]:
    """Refuse now, as an option, what does not parse or would fail on every message."""
    try:
        yield
    except (BadInput, ParseError) as error:
        raise OptionError(option, str(error)) from error


def compile_each(
    option: str, sources: Mapping[str, str], site: Site, names: Collection[str] | None = None
) -> dict[str, Expression]:
    """Expressions that an option holds only in some modes, or that read `names` of their own."""
    compiled, problems, longest = {}, [], site.settings.spel.max_length
    for key, source in sources.items():
        try:
            compiled[key] = Expression(source, max_length=longest, names=names)
        except ParseError as error:
            problems.append(OptionError(extend_path(option, key), str(error)))
    if problems:
        raise ExceptionGroup(f"{option} is invalid", problems)
    return compiled
