"""A request and its response, as nodes see them. Nothing here does I/O."""

import contextlib
import re

from msgspec import Struct

from yukta.expressions import Text
from yukta.model import CallFailed, Json, read_json
from yukta.plugin import OptionError

from .._common import DEFAULT_MAX_BYTES
from ._errors import failure_for, seconds_to_wait

READING_METHODS = ("GET", "HEAD")

_QUOTED_CHARACTERS = 2000
_URL = re.compile(r"(?P<scheme>\w+://)(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)")


class HttpCall(Struct, frozen=True, kw_only=True):
    """A request, and the limits on its answer."""

    method: str
    url: str
    headers: dict[str, str] = {}
    body: bytes | None = None
    timeout: float  # For everything: connecting, redirects and the whole body.
    max_bytes: int = DEFAULT_MAX_BYTES  # After decompression.
    encoding: str | None = None  # Of the response, in place of the one that it declares.
    follow_redirects: bool = True
    redirect_as_get: bool = False  # Whether a 302 turns a write into a GET, as a 303 does.
    is_repeatable: bool = False  # It changes nothing, whatever its method.

    @property
    def is_write(self) -> bool:
        return not (self.is_repeatable or self.method in READING_METHODS)


class Reply(Struct, frozen=True, kw_only=True):
    """A response of any status. Outside 2xx, a body that is unreadable gives way to the reason."""

    target: str  # The method and origin, for errors: the rest of a URL may hold a credential.
    status: int
    headers: dict[str, str]  # By lower-case name, without Set-Cookie.
    text: str
    cookies: list[str] = []  # Each Set-Cookie, since a comma cannot join them.
    is_write: bool = False
    write_status: int | None = None  # The redirect that turned the write into a GET.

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
        return failure_for(
            self.write_status or self.status,
            f"{self.target} answered {self.status}: {detail.strip() or 'no body'}",
            is_write=self.is_write,
            retry_after=seconds_to_wait(self.headers.get("retry-after", "")),
        )


def check_url(option: str, url: Text) -> None:
    if url.is_constant and not url.source.lower().startswith(("http://", "https://")):
        raise OptionError(option, "must start with http:// or https://")


def shown_url(url: str, *, with_path: bool = True) -> str:
    """The URL without the user, password and query, where credentials are written."""
    parts = _URL.match(url)
    if parts is None:
        return "a malformed URL"
    return parts["scheme"] + parts["host"] + (parts["path"] if with_path else "")


def is_json(content_type: str) -> bool:
    """Whether a Content-Type names JSON, such as `application/problem+json; charset=utf-8`."""
    return content_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))
