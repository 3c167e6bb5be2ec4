"""Runs one target under atheris."""

import re
import sys
from hashlib import sha1
from importlib import import_module
from pathlib import Path

import atheris
import click

from ._corpus import TARGETS, inputs_of
from ._mutator import Mutator

_ROOT = Path(__file__).parents[1]
_LIMITS = ["-max_len=8192", "-timeout=30", "-rss_limit_mb=2048", "-print_final_stats=1"]


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("target", type=click.Choice(TARGETS))
@click.argument("libfuzzer_flags", nargs=-1)
@click.option("--seconds", default=600, show_default=True)
@click.option(
    "--folder",
    type=click.Path(path_type=Path),
    default=_ROOT / ".fuzz",
    help="Where inputs that reach new code, and those that fail, are kept.",
)
def main(target: str, libfuzzer_flags: tuple[str, ...], seconds: int, folder: Path) -> None:
    """Fuzz TARGET until the time is up or an input breaks one of its promises."""
    with atheris.instrument_imports(include=["yukta"]):
        module = import_module(f"fuzz.targets.{target}")
        for data in inputs_of(target):  # What Yukta imports lazily has to be imported in here.
            module.check(data)
    grown = folder / target
    grown.mkdir(parents=True, exist_ok=True)
    for data in inputs_of(target):
        (grown / sha1(data).hexdigest()).write_bytes(data)
    words = _words_in(module.PAGES)
    dictionary = folder / f"{target}.dict"
    dictionary.write_text("".join(f'"{word}"\n' for word in words))
    flags = [f"-max_total_time={seconds}", f"-dict={dictionary}", f"-artifact_prefix={grown}-"]
    atheris.Setup(
        [sys.argv[0], str(grown), *_LIMITS, *flags, *libfuzzer_flags],
        module.check,
        # `Fuzz` replaces `Mutate`, so it has to be looked up late.
        custom_mutator=Mutator(lambda data, size: atheris.Mutate(data, size), words),
    )
    atheris.Fuzz()


def _words_in(pages: list[str]) -> list[str]:
    """What the manual sets as code: its options, functions and choices."""
    manual = "".join((_ROOT / "docs" / page).read_text() for page in pages)
    return sorted(set(re.findall(r"`([ !#-\[\]-_a-~]{1,40})`", manual)))


main()
