"""The two ways of giving a run its payload."""

from collections.abc import Callable
from typing import Any

import click

from yukta.model import Invalid, JsonObject, quoted


def payload_options(command: Callable[..., Any]) -> Callable[..., Any]:
    inline = click.option("--payload", metavar="JSON", help="The start payload, a JSON object.")
    from_file = click.option(
        "--payload-file",
        type=click.Path(allow_dash=True, readable=False),
        help="The same from a JSON or YAML file; - is standard input.",
    )
    return inline(from_file(command))


def read_payload(inline: str | None, path: str | None) -> JsonObject:
    if inline is None and path is None:
        return {}
    from ._documents import Input  # It brings the whole validator with it.

    if path is None:
        try:
            return _as_object(Input.inline(str(inline), "--payload").value, "--payload")
        except Invalid as error:
            raise click.UsageError(str(error)) from error
    if inline is not None:
        raise click.UsageError("Give --payload or --payload-file, not both.")
    return _as_object(Input.named(path).value, path)


def _as_object(value: object, source: str) -> JsonObject:
    if isinstance(value, dict):
        return value
    raise Invalid(f'{source} must hold an object, such as {{"items": [1, 2]}}, not {quoted(value)}')
