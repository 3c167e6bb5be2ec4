"""How any node calls out over HTTP: `await fetch(context, Call(...))`.

httpx2 takes a tenth of a second to import, so it stays behind `open_client` until the first call.
"""

import contextlib
import math
from collections.abc import AsyncIterator
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING

import trio
from msgspec import Struct

from yukta.expressions import Text
from yukta.model import CallFailed, Json, now, read_json
from yukta.plugin import Context, OptionError
from yukta.settings import Settings

from .._common import DEFAULT_MAX_BYTES

if TYPE_CHECKING:
    from .client import Client

_QUOTED_CHARACTERS = 2000


class Call(Struct, frozen=True, kw_only=True):
    """A request, and the limits on its answer."""

    method: str
    url: str
    headers: dict[str, str] = {}
    body: bytes | None = None
    timeout: float  # For everything: connecting, redirects and the whole body.
    max_bytes: int = DEFAULT_MAX_BYTES  # After decompression.
    follow_redirects: bool = True


class Reply(Struct, frozen=True, kw_only=True):
    """A whole response, of any status."""

    target: str  # The method and origin, for errors: the rest of a URL may hold a credential.
    status: int
    headers: dict[str, str]  # By lower-case name.
    text: str

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def body(self) -> Json:
        """The JSON value, if the reply says it is one and is; otherwise the text."""
        if is_json(self.headers.get("content-type", "")):
            with contextlib.suppress(ValueError):
                return read_json(self.text.removeprefix("\ufeff"))
        return self.text

    def failure(self) -> CallFailed:
        """The error to raise when this status is not good enough."""
        if 300 <= self.status < 400 and "location" in self.headers:
            detail = f"its redirect to {self.headers['location']} was not followed"
        elif len(self.text) > _QUOTED_CHARACTERS:
            # A secret that was echoed and then cut in two could no longer be masked.
            end = max(self.text.rfind(mark, 0, _QUOTED_CHARACTERS) for mark in '\n"<')
            detail = self.text[: end + 1] + " [...]"
        else:
            detail = self.text
        return CallFailed(
            f"{self.target} answered {self.status}: {detail.strip() or 'no body'}",
            retry_after=seconds_to_wait(self.headers.get("retry-after", "")),
        )


class NoReply(CallFailed):
    """No whole response came. If the request was `sent`, it may have had its effect."""

    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent


async def fetch(context: Context, call: Call) -> Reply:
    """Make the call with the engine's one client.

    Raises `BadInput` for a malformed call, `NoReply`, or a plain `CallFailed` for a host that may
    not be called or a response that is too large.
    """
    client = await context.shared(open_client)
    return await client.fetch(call)


@contextlib.asynccontextmanager
async def open_client(settings: Settings) -> AsyncIterator["Client"]:
    """The opener for `Context.shared`."""

    def build() -> "Client":
        from .client import Client

        return Client(settings.http.allowed_hosts)

    client = await trio.to_thread.run_sync(build)
    async with client.httpx:
        yield client


def check_url(option: str, url: Text) -> None:
    if url.is_constant and not url.source.lower().startswith(("http://", "https://")):
        raise OptionError(option, "must start with http:// or https://")


def is_json(content_type: str) -> bool:
    """Whether a Content-Type names JSON, such as `application/problem+json; charset=utf-8`."""
    return content_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def seconds_to_wait(retry_after: str) -> float | None:
    """A Retry-After header, which is seconds or a date; `None` if it is neither."""
    with contextlib.suppress(ValueError):
        seconds = float(retry_after)
        return seconds if 0 <= seconds < math.inf else None
    with contextlib.suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(retry_after)
        return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now())
    return None
