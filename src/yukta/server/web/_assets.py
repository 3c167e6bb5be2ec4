"""Style sheets, scripts and the icon. They hold no data, so they need no key."""

from functools import cache
from pathlib import Path

import trio
from quart import Response, abort, request

from yukta.model import digest

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


async def asset(name: str) -> Response:
    text, etag = (await trio.to_thread.run_sync(_assets)).get(name) or abort(404)
    headers = {"etag": f'"{etag}"', "cache-control": "no-cache"}
    if request.if_none_match.contains_weak(etag):
        return Response("", 304, headers)
    return Response(text, 200, headers, mimetype=_TYPES[Path(name).suffix])


@cache
def _assets() -> dict[str, tuple[str, str]]:
    files = Path(__file__).with_name("assets").iterdir()
    texts = {file.name: file.read_text("utf-8") for file in files if file.suffix in _TYPES}
    return {name: (text, digest(text)) for name, text in texts.items()}
