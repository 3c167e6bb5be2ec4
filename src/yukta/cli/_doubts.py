"""Calls in doubt: how they are shown, and the options that settle them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from yukta.model import Json, JsonObject, encode_json, quoted, read_json

from ._output import one_line

if TYPE_CHECKING:
    from yukta.client import Doubt

HOW_TO_SETTLE = (
    "Add --doubts repeat (make them again under their keys), done (they happened) or fail (they "
    "did not), or --doubt KEY=repeat|done|fail for each. Without that, a recovery repeats them "
    "all, and a retry only those of nodes that failed: any other fails its message."
)

_OUTCOME = click.Choice(["repeat", "done", "fail"], case_sensitive=False)
_LONGEST_PAYLOAD = 500
_OPTIONS = (
    click.option(
        "--doubts",
        type=_OUTCOME,
        help="For every call in doubt: make it again (the default), it happened, or it did not.",
    ),
    click.option(
        "--doubt", metavar="KEY=OUTCOME", multiple=True, help="The same for the call with this key."
    ),
    click.option(
        "--result",
        metavar="KEY=JSON",
        multiple=True,
        help="This call happened, and its message goes on with this payload.",
    ),
)


class Settlements(NamedTuple):
    """What the options say: of single calls by their keys, and of all the others."""

    by_key: dict[str, JsonObject]
    others: str | None

    @property
    def are_given(self) -> bool:
        return bool(self.by_key or self.others)

    def as_doubts(self, listed: Iterable["Doubt"]) -> Json:
        """The `doubts` of a retry or a recovery, for a run that lists these."""
        if not self.by_key:
            return self.others
        rest = {doubt["callKey"]: {"outcome": self.others} for doubt in listed if self.others}
        return rest | self.by_key


def doubt_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the three options, and passes them on as one argument, `settlements`."""

    @wraps(command)
    def settling(
        *, doubts: str | None, doubt: Sequence[str], result: Sequence[str], **given: Any
    ) -> None:
        command(settlements=Settlements(_by_key(doubt, result), doubts), **given)

    for option in reversed(_OPTIONS):
        option(settling)
    return settling


def describe_doubt(doubt: "Doubt") -> Iterator[str]:
    yield f"The call {doubt['callKey']} of node {doubt['nodeId']} may or may not have happened"
    if target := doubt.get("target"):
        yield f"  target:  {one_line(target)}"
    payload = encode_json(doubt.get("payload")).decode()
    yield f"  payload: {payload[:_LONGEST_PAYLOAD]}{'...' * (len(payload) > _LONGEST_PAYLOAD)}"


def _by_key(outcomes: Sequence[str], results: Sequence[str]) -> dict[str, JsonObject]:
    by_key: dict[str, JsonObject] = {}
    for key, word in _pairs("--doubt", "KEY=OUTCOME", outcomes).items():
        try:
            by_key[key] = {"outcome": _OUTCOME(word)}
        except click.BadParameter as error:
            raise click.BadParameter(error.message, param_hint="--doubt") from error
    for key, text in _pairs("--result", "KEY=JSON", results).items():
        try:
            by_key.setdefault(key, {"outcome": "done"})["result"] = read_json(text)
        except ValueError as error:
            raise click.BadParameter(f"{key}: {error}", param_hint="--result") from error
    return by_key


def _pairs(option: str, form: str, texts: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"expected {form}, not {quoted(text)}", param_hint=option)
        if key in pairs:
            raise click.BadParameter(f"{key} is given twice", param_hint=option)
        pairs[key] = value
    return pairs
