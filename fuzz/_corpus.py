"""The kept inputs: a file for each target, with one escaped input on each line."""

from pathlib import Path

FOLDER = Path(__file__).parent / "corpus"
TARGETS = sorted(path.stem for path in FOLDER.glob("*.txt"))


def inputs_of(target: str) -> list[bytes]:
    lines = (FOLDER / f"{target}.txt").read_bytes().splitlines()
    return [line.decode("unicode_escape").encode("latin-1") for line in lines]


def as_line(data: bytes) -> str:
    return data.decode("latin-1").encode("unicode_escape").decode()
