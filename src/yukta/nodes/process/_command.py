"""A command line with placeholders, in which message data can be an argument but never code."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from yukta.expressions import Text
from yukta.model import Message
from yukta.plugin import Context, OptionError

from .._common import checking

_SHELL = re.compile(r"(?:ba|da|a|z|k|mk|c|tc|fi)?sh|pwsh|powershell")
_INTERPRETER = re.compile(rf"{_SHELL.pattern}|(?:python|perl|ruby|php|lua)[\d.]*|node(?:js)?")
_ALL_CODE = ("eval", "ssh", "su", "watch", "trap")  # They hand their arguments to a shell.
_SCRIPT_FLAG = re.compile(r"-[a-zA-Z]*[ceEr][a-z]*|--(?:command|eval|print)(?:=.*)?|-Command|-p")
_TAKES_VALUE = re.compile(r"[-+][a-z]*[oO]|-[WX]|--rcfile|--init-file")
_BEFORE_PROGRAM = re.compile(
    r"env|sudo|doas|exec|command|nohup|nice|time|timeout|xargs|setsid|stdbuf|busybox"
    r"|if|then|elif|else|while|until|do|[!{]|-.*|\d[\d.]*[smhd]?|\w+=.*",
    re.DOTALL,
)
_SEPARATOR = re.compile(r"[;|&(]+")
_ADVICE = "pass it as a later argument (`$1` in a shell), in `env`, or as an element with useShell"


class _Word(NamedTuple):
    text: str
    place: int
    is_data: bool = False

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]


class Command:
    """Making one raises `OptionError`."""

    def __init__(self, elements: Sequence[str], use_shell: bool, data_on_stdin: bool) -> None:
        self.program = elements[0]
        self.uses_shell = use_shell
        has_shell = use_shell or any(_SHELL.fullmatch(_Word(e, 0).name) for e in elements)
        self._texts = [_text(element, place, has_shell) for place, element in enumerate(elements)]
        for words in self._simple_commands():
            for word in _code_in(words):
                if word.is_data:
                    problem = f"message data would be run as a program or as code; {_ADVICE}"
                    raise OptionError(f"command[{word.place}]", problem)
            if data_on_stdin and words[0].place == 0 and _runs_its_input(words):
                raise OptionError("inputMode", f"{words[0].name} would run the payload as code")

    @property
    def name(self) -> str:
        """The program alone, since an argument or a line of shell text may hold a credential."""
        if not self.uses_shell:
            return self.program
        first = re.match(r"[\w./-]+(?!\S)", self.program)
        return f"/bin/sh running {first[0]}" if first else "/bin/sh"

    def fill(self, message: Message, context: Context) -> list[str]:
        words = [text.fill_text(message, context) for text in self._texts]
        if not self.uses_shell:
            return words
        # A shell never reads a variable's value as syntax, even if the text around it has left a
        # quote open, which would undo any quoting done here.
        assignments = ""
        for place, text in enumerate(self._texts):
            if not text.is_constant:
                assignments += f"_yukta_{place}={shlex.quote(words[place])}; "
                words[place] = f'"$_yukta_{place}"'
        return ["/bin/sh", "-c", assignments + " ".join(words)]

    def _simple_commands(self) -> Iterator[list[_Word]]:
        words = []
        for place, text in enumerate(self._texts):
            is_syntax = self.uses_shell and text.is_constant
            pieces = _shell_words(text.source) if is_syntax else [text.source]
            words += [_Word(piece, place, text.reads_message) for piece in pieces]

        def separates(word: _Word) -> bool:
            return self.uses_shell and bool(_SEPARATOR.fullmatch(word.text))

        return (list(run) for between, run in groupby(words, separates) if not between)


def _text(element: str, place: int, has_shell: bool) -> Text:
    with checking(f"command[{place}]"):
        return Text(element, shell=has_shell)


def _shell_words(source: str) -> list[str]:
    return re.findall(r"""[;|&(]+|\)|(?:[<>]&|[^\s;|&()'"])+""", re.sub(r"[\n`]", ";", source))


def _code_in(words: list[_Word]) -> Iterator[_Word]:
    """The words of one command that name a program, or are a script for one."""
    wrapped = (place for place, word in enumerate(words) if not _precedes_program(word, place))
    start = next(wrapped, len(words))
    yield from words[start : start + 1]
    for place, word in enumerate(words[start:], start):
        rest = words[place + 1 :]
        if place == start and word.name in _ALL_CODE:
            yield from rest
        elif _INTERPRETER.fullmatch(word.name):
            leading = _through_script(rest)
            if place == start or any(_SCRIPT_FLAG.fullmatch(each.text) for each in leading):
                yield from leading


def _precedes_program(word: _Word, place: int) -> bool:
    if word.is_data and place == 0:
        return False
    return bool(
        _BEFORE_PROGRAM.fullmatch(word.text)
        or (not word.is_data and _BEFORE_PROGRAM.fullmatch(word.name))
    )


def _through_script(arguments: list[_Word]) -> list[_Word]:
    """An interpreter's options, and then its script: the text of one, or its file."""
    for place, word in enumerate(arguments):
        is_value = place and _TAKES_VALUE.fullmatch(arguments[place - 1].text)
        if not (word.text.startswith(("-", "+")) or is_value):
            return arguments[: place + 1]
    return arguments


def _runs_its_input(words: list[_Word]) -> bool:
    has_script = any(not word.text.startswith("-") for word in words[1:])
    return bool(_INTERPRETER.fullmatch(words[0].name)) and not has_script
