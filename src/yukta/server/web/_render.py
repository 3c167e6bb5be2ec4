"""Templates, loaded on first use, and how they write numbers and times."""

import re
from datetime import datetime
from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from yukta import service
from yukta.model import FAILED_ITSELF, UNFINISHED, Status, now

from ._drawings import HEIGHT, WIDTH
from ._links import session_url, url, workflow_url
from ._marks import ICONS, compact
from ._text import as_json

_LINK_INTO_THE_MANUAL = re.compile(r"\[([^][]+)\]\([\w-]*(\.md|#)[^()]*\)")
_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def render(template: str, context: dict[str, Any]) -> str:
    return _environment().get_template(template).render(context)


def seconds_between(start: str, end: str | None) -> float:
    """With no end, until now."""
    last = now() if end is None else datetime.fromisoformat(end).timestamp()
    return max(0.0, last - datetime.fromisoformat(start).timestamp())


def duration(seconds: float) -> str:
    """In its two largest units."""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    left = int(seconds)
    parts: list[str] = []
    for size, unit in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count} {unit}")
    return " ".join(parts[:2])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "as_json": as_json,
        "compact": compact,
        "counted": _counted,
        "duration": duration,
        "grouped": "{:,}".format,
        "unlinked": partial(_LINK_INTO_THE_MANUAL.sub, r"\1"),
        "words": lambda name: name.replace("_", " ").capitalize(),
    }
    environment.tests["unfinished"] = UNFINISHED.__contains__
    shared: dict[str, Any] = environment.globals
    shared |= {"ops": service, "Status": Status, "ICONS": ICONS, "partial": partial}
    shared |= {"BOX_WIDTH": WIDTH, "BOX_HEIGHT": HEIGHT, "RETRYABLE": FAILED_ITSELF}
    shared |= {each.__name__: each for each in (url, session_url, workflow_url, seconds_between)}
    shared["ui"] = environment.get_template("parts/ui.html").module
    return environment
