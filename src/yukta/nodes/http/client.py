"""The one HTTP client that all runs share. It carries nothing over from one call to the next."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import cast

import httpx2
import trio

from yukta.model import BadInput, CallFailed

from ._call import Call, NoReply, Reply
from ._guard import GuardedTransport

SENDING = "http11.send_request_headers.started"  # From this trace event on, it may have arrived.

_MAX_REDIRECTS = 10
# Any other header may be a credential, whatever it is called.
_HEADERS_FOR_ANY_ORIGIN = {"host", "accept", "accept-encoding", "accept-language", "user-agent"}

# At INFO it logs every URL in full, with any secret in it.
logging.getLogger("httpx2").setLevel(logging.WARNING)


class Client:
    """`httpx` is the guarded client itself, for a library that makes its own requests."""

    def __init__(self, allowed_hosts: Collection[str]) -> None:
        self.httpx = httpx2.AsyncClient(
            transport=GuardedTransport(allowed_hosts),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            headers={"user-agent": "yukta"},
            timeout=None,
        )

    async def fetch(self, call: Call) -> Reply:
        sent = False

        async def watch(event: str, _details: object) -> None:
            nonlocal sent
            sent = sent or event == SENDING

        request = self._build(call)
        request.extensions["trace"] = watch
        target = f"{call.method} {request.url.scheme}://{request.url.netloc.decode()}"
        try:
            with trio.move_on_after(call.timeout):
                async with aclosing(await self._send(request, call, target)) as response:
                    return await _read(response, call.max_bytes, target)
            raise TimeoutError(f"the timeout of {call.timeout:g} s ran out")
        except httpx2.LocalProtocolError as error:
            raise BadInput(f"{target} cannot be sent: {error}") from error
        except (httpx2.RequestError, TimeoutError) as error:
            what = "got no whole answer" if sent else "could not connect"
            raise NoReply(f"{target} {what}: {_reason(error)}", sent=sent) from error

    def _build(self, call: Call) -> httpx2.Request:
        try:
            url = httpx2.URL(call.url)
        except (httpx2.InvalidURL, UnicodeError) as error:
            raise BadInput(f"'{call.url}' is not a URL: {error}") from error
        if not _is_callable(url):
            raise BadInput(f"'{call.url}' is not an http:// or https:// URL with a host")
        headers = httpx2.Headers(call.headers, encoding="utf-8")
        return self.httpx.build_request(call.method, url, headers=headers, content=call.body)

    async def _send(self, request: httpx2.Request, call: Call, target: str) -> httpx2.Response:
        """The last response of the redirects. httpx2 would read each one's body, without limit."""
        for _ in range(_MAX_REDIRECTS + 1):
            response = await self.httpx.send(request, stream=True)
            following = _redirect(response, call) if call.follow_redirects else None
            if following is None:
                return response
            await response.aclose()
            request = following
        raise CallFailed(f"{target} redirected more than {_MAX_REDIRECTS} times", retryable=False)


def _reason(error: BaseException | None) -> str:
    """A bad certificate or a reset arrives wrapped in several errors that say nothing."""
    if error is None:
        return "the connection was lost"
    return str(error) or _reason(error.__cause__ or error.__context__)


def _is_callable(url: httpx2.URL) -> bool:
    return url.scheme in ("http", "https") and bool(url.host) and 0 <= (url.port or 0) < 2**16


def _redirect(response: httpx2.Response, call: Call) -> httpx2.Request | None:
    """The request that a redirect asks for, unless following it would lose or leak the body."""
    before, after = response.request, response.next_request
    if after is None or not _is_callable(after.url):
        return None
    old, new = ((url.scheme, url.host, url.port) for url in (before.url, after.url))
    upgraded = old == ("http", before.url.host, None) and new == ("https", before.url.host, None)
    if after.method != before.method and (upgraded or response.status_code == 301):
        return None  # The endpoint has moved, and a GET there would pass for a delivery.
    if old == new or upgraded:
        if "cookie" in before.headers:  # httpx2 takes it off, to consult its jar.
            after.headers["cookie"] = before.headers["cookie"]
        return after
    if call.body and after.method == call.method:
        return None
    for name in set(after.headers) - _HEADERS_FOR_ANY_ORIGIN:
        del after.headers[name]
    return after


async def _read(response: httpx2.Response, max_bytes: int, target: str) -> Reply:
    content = bytearray()
    async with aclosing(chunks_of(response)) as chunks:
        async for chunk in chunks:  # Decompressed a megabyte at a time.
            content += chunk
            if len(content) > max_bytes:
                raise CallFailed(
                    f"{target} answered with more than maxBytes ({max_bytes})", retryable=False
                )
    try:
        text = content.decode(response.encoding or "utf-8", errors="replace")
    except (LookupError, UnicodeError):  # The server named one of Python's codecs, not a charset.
        text = content.decode(errors="replace")
    headers = dict(response.headers.items())
    return Reply(target=target, status=response.status_code, headers=headers, text=text)


def chunks_of(response: httpx2.Response) -> AsyncGenerator[bytes]:
    """The decompressed body, for a reader that may stop short and close the response."""
    response.stream = _Abandonable(cast(httpx2.AsyncByteStream, response.stream))
    return response.aiter_bytes()


class _Abandonable(httpx2.AsyncByteStream):
    """A body that may be left half read.

    Closing httpx2's generators leaves the innermost one to the garbage collector, and Trio warns of
    that. A cancelled read unwinds them all.
    """

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream
        self._chunks = aiter(stream)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._chunks:
            yield chunk

    async def aclose(self) -> None:
        with trio.move_on_after(0):
            async for _ in self._chunks:
                pass
        await self._stream.aclose()
