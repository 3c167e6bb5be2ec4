"""Plain lines. Whatever a workflow or a server wrote is shown, and never obeyed by the terminal."""

import re
import sys
from collections.abc import Iterable

import click

# Control characters, those that reverse the text's direction, and halves of a pair.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LEFT_RAW_BY_JSON = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xaa-\xae]|\xe2\x81[\xa6-\xa9]")
_LABEL_COLOURS = {"error": "red", "warning": "yellow"}


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """Printable, and unable to pass for a second line or another column."""
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def labelled(label: str, text: str) -> str:
    return f"{click.style(f'{label}:', _LABEL_COLOURS[label], bold=True)} {printable(text)}"


def say(text: str, label: str | None = None) -> None:
    """Tell the person something, on standard error."""
    click.echo(labelled(label, text) if label else printable(text), sys.stderr)


def show_line(text: str) -> None:
    click.echo(one_line(text), sys.stdout)


def show_json(value: object) -> None:
    from msgspec import json

    from yukta.model import encode_json

    click.echo(_inert(json.format(encode_json(value), indent=2)))


def show_json_line(value: object) -> None:
    click.echo(json_lines([value]).decode(), sys.stdout, nl=False)


def json_lines(values: Iterable[object]) -> bytes:
    from yukta.model import encode_json_lines

    return _inert(encode_json_lines(values))


def _inert(document: bytes) -> bytes:
    """The same JSON value, spelled with no control character."""
    if document.isascii() and b"\x7f" not in document:
        return document
    return _LEFT_RAW_BY_JSON.sub(lambda found: rb"\u%04x" % ord(found[0].decode()), document)
