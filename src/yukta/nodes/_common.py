"""What several node types do alike."""

from collections.abc import Collection, Mapping
from typing import Literal, TypeAlias

from yukta.expressions import Expression, ParseError
from yukta.model import Failure, extend_path
from yukta.plugin import Context, OptionError, Output, Site

FailureMode: TypeAlias = Literal["ERROR", "CONTINUE"]

DEFAULT_MAX_BYTES = 10 * 2**20


def failed(port: str, error: Exception, context: Context) -> Output:
    """The message in hand, sent down `port` with its failure fields filled in."""
    return Output(port=port, failure=Failure(context.node_id, "PROCESSING_FAILED", str(error)))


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
