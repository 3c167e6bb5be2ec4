"""A text with placeholders is refused, fails cleanly, or fills in to JSON, in every way."""

from contextlib import suppress

from yukta.expressions import ParseError, Text
from yukta.model import BadInput, copy_json

from ._samples import MESSAGE, SCOPE, text_of

PAGES = ["expressions.md"]


def check(data: bytes) -> None:
    for shell in (False, True):
        try:
            text = Text(text_of(data), shell=shell)
        except ParseError:
            continue
        for fill in (text.fill, text.fill_text, text.fill_url, text.fill_json_text):
            for message in (MESSAGE, None):
                value = None
                with suppress(BadInput):
                    value = fill(message, SCOPE)
                assert copy_json(value) == value
