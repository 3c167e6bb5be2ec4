"""What a test file may say. It is declared as node options are, and so checked as strictly."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Literal

import attrs

from yukta.expressions import Expression
from yukta.model import (
    DEFAULT_PORT,
    BadInput,
    CallFailed,
    Fatal,
    InDoubt,
    Json,
    JsonObject,
    Status,
    extend_path,
    quoted,
)
from yukta.plugin import KEEP, OptionError, Output, option

_CENTURY = 100 * 365 * 86_400
_ERRORS: dict[str, Callable[[str], Exception]] = {
    "CallFailed": CallFailed,
    "Refused": lambda text: CallFailed(text, retryable=False),
    "TimeoutError": TimeoutError,
    "InDoubt": InDoubt,
    "BadInput": BadInput,
    "Fatal": Fatal,
}


@attrs.frozen(kw_only=True)
class Emitted:
    """One message from a stub."""

    payload: Json = KEEP
    port: str = DEFAULT_PORT
    metadata: JsonObject | None = None

    @property
    def output(self) -> Output:
        return Output(self.payload, self.port, self.metadata)


@attrs.frozen(kw_only=True)
class Answer(Emitted):
    """What a stub does with one call."""

    outputs: list[Emitted] | None = None
    error: str | None = None
    kind: (
        Literal["CallFailed", "Refused", "TimeoutError", "InDoubt", "BadInput", "Fatal"] | None
    ) = None
    delay: timedelta = timedelta()
    when: Expression | None = None

    def __attrs_post_init__(self) -> None:
        is_a_message = self.output != Output()
        if is_a_message + (self.outputs is not None) + (self.error is not None) > 1:
            raise ValueError("an answer is one message, or `outputs`, or an `error`; not several")
        if self.kind is not None and self.error is None:
            raise OptionError("kind", "needs an `error`")

    @property
    def failure(self) -> Exception | None:
        return None if self.error is None else _ERRORS[self.kind or "CallFailed"](self.error)


Answers = Answer | list[Answer]


@attrs.frozen(kw_only=True)
class ScriptedSignal:
    """The answer to one wait."""

    node: str
    decision: str
    data: Json = None
    actor: str = "test"
    after: timedelta = timedelta()
    when: Expression | None = None


@attrs.frozen(kw_only=True)
class ExpectedNode:
    status: Status | None = None
    calls: int | None = option(None, at_least=0)
    inputs: list[Json] | None = None
    options: list[JsonObject] | None = None
    subset: bool | None = None
    any_order: bool | None = None


@attrs.frozen(kw_only=True)
class Expected:
    status: Status | None = None
    error: str | None = None
    results: list[Json] | None = None
    nodes: dict[str, ExpectedNode] = attrs.Factory(dict)
    subset: bool = False
    any_order: bool = False


@attrs.frozen(kw_only=True)
class World:
    """What the workflow finds around it. A case adds to the file's, key by key."""

    stubs: dict[str, Answers] = attrs.Factory(dict)
    rounds: dict[str, Answers] = attrs.Factory(dict)
    secrets: dict[str, str] = attrs.Factory(dict)
    variables: dict[str, str] = attrs.Factory(dict)
    env: dict[str, str] = attrs.Factory(dict)

    def __attrs_post_init__(self) -> None:
        for name, value in self.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise OptionError(extend_path("env", name), "cannot be an environment variable")


@attrs.frozen(kw_only=True)
class Case(World):
    name: str
    workflow: str | None = None
    payload: JsonObject = attrs.Factory(dict)
    metadata: JsonObject = attrs.Factory(dict)
    signals: list[ScriptedSignal] = attrs.Factory(list)
    starts_at: str = "2025-01-01T00:00:00Z"
    stop_after: timedelta | None = option(None, at_most=_CENTURY)
    real_seconds: float = option(10, above=0, at_most=86_400)
    expect: Expected = Expected()
    epoch: float = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        object.__setattr__(self, "epoch", _instant(self.starts_at))

    def within(self, shared: World) -> "Case":
        names = attrs.fields_dict(World)
        return attrs.evolve(
            self, **{name: getattr(shared, name) | getattr(self, name) for name in names}
        )


@attrs.frozen(kw_only=True)
class Suite(World):
    file: str | None = None
    workflow: str | None = None
    plugins: list[str] = attrs.Factory(list)
    settings: JsonObject = attrs.Factory(dict)
    cases: list[Case] = option(at_least=1)


def listed(answers: Answers) -> list[Answer]:
    return answers if isinstance(answers, list) else [answers]


def _instant(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or not 1970 < moment.year < 9000:
        example = "2025-03-09T06:00:00Z"
        raise OptionError("startsAt", f"expected a time such as {example}, not {quoted(text)}")
    return moment.timestamp()
