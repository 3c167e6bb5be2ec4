"""What is written for agents to read. It is loaded with this module, and so off the loop."""

from pathlib import Path


def _read(folder: str, pattern: str) -> dict[str, str]:
    paths = sorted(Path(__file__).with_name(folder).glob(pattern))
    return {path.stem: path.read_text(encoding="utf-8") for path in paths}


GUIDES = _read("guides", "*.*")
TEMPLATES = _read("templates", "*.py")
