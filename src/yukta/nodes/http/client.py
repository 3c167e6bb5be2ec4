"""The one HTTP client that all runs share. It carries nothing over from one call to the next.

How far a write got decides what its failure means:

    not sent                        `CallFailed`
    sent, and no status came        `InDoubt`, which a retry policy may repeat under the same key
    answered 2xx, or led to a GET   `DoubtfulReply`, which no retry policy repeats
"""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import cast

import httpx2
import trio

from yukta.model import BadInput, CallFailed, InDoubt, quoted

from .._library_logs import allow_muting, library_logs_muted
from ._errors import failure_for
from ._messages import HttpCall, Reply
from ._redirects import Redirects, is_callable
from ._transport import ON_SEND, GuardedTransport

__all__ = ["ON_SEND", "Client", "chunks_of"]

_MAX_REDIRECTS = 10
# Some servers give a PDF a charset, in which any bytes would pass for text.
_TEXT_TYPE = re.compile(
    r"text/.*|.*(?:json|jsonl|json-seq|xml|yaml|script|csv|graphql|sql|urlencoded)|", re.IGNORECASE
)

# At INFO it logs every URL in full, with any secret in it.
allow_muting("httpx2")


class Client:
    """`httpx` is the guarded client itself, for a library that makes its own requests."""

    def __init__(self, allowed_hosts: Collection[str]) -> None:
        self.httpx = httpx2.AsyncClient(
            transport=GuardedTransport(allowed_hosts),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            headers={"user-agent": "yukta"},
            timeout=None,
        )

    async def fetch(self, call: HttpCall) -> Reply:
        exchange = _Exchange(call, self._build(call))
        try:
            with library_logs_muted():
                return await exchange.complete(self.httpx)
        except (CallFailed, BadInput) as error:
            if exchange.response is None or exchange.response.is_success:
                raise exchange.failure(error) from error
            return exchange.reply(exchange.response, f"[the body is unreadable: {error}]")

    def _build(self, call: HttpCall) -> httpx2.Request:
        try:
            url = httpx2.URL(call.url)
        except (httpx2.InvalidURL, UnicodeError) as error:
            raise BadInput(f"'{call.url}' is not a URL: {error}") from error
        if not is_callable(url):
            raise BadInput(f"'{call.url}' is not an http:// or https:// URL with a host")
        headers = httpx2.Headers(call.headers, encoding="utf-8")
        return self.httpx.build_request(call.method, url, headers=headers, content=call.body)


class _Exchange:
    """One call through its redirects, and how far it has got."""

    def __init__(self, call: HttpCall, request: httpx2.Request) -> None:
        self._call = call
        self._request = request
        self._redirects = Redirects(call, request.headers.get("cookie", ""))
        self._target = f"{call.method} {request.url.scheme}://{request.url.netloc.decode()}"
        self._is_sent = False  # Whether any of the latest request was written.
        self._write_status: int | None = None  # The redirect that turned a write into a GET.
        self.response: httpx2.Response | None = None  # The last one, once its status has come.

    async def complete(self, httpx: httpx2.AsyncClient) -> Reply:
        """Raises with only the cause. `failure` then decides whether the call is in doubt."""
        try:
            with trio.move_on_after(self._call.timeout):
                return await self._send(httpx)
            raise TimeoutError(f"the timeout of {self._call.timeout:g} s ran out")
        except httpx2.LocalProtocolError as error:
            raise BadInput(str(error)) from error
        except (httpx2.RequestError, TimeoutError) as error:
            raise CallFailed(_reason(error)) from error

    async def _send(self, httpx: httpx2.AsyncClient) -> Reply:
        """httpx2 could follow the redirects, but would read the body of each without limit."""
        request = self._request
        request.extensions[ON_SEND] = self._note_sent
        for _ in range(_MAX_REDIRECTS + 1):
            async with aclosing(await httpx.send(request, stream=True)) as response:
                following = self._redirects.follow(response)
                if following is None:
                    self.response = response
                    return self.reply(response, await _read_text(response, self._call))
                if following.method != request.method:
                    self._write_status = response.status_code
                    self._target += f" answered {response.status_code}, and the GET that followed"
                request, self._is_sent = following, False
        raise CallFailed(f"it was redirected more than {_MAX_REDIRECTS} times", retryable=False)

    def reply(self, response: httpx2.Response, text: str) -> Reply:
        return Reply(
            target=self._target,
            status=response.status_code,
            headers={
                name: value for name, value in response.headers.items() if name != "set-cookie"
            },
            cookies=self._redirects.cookies_set(response),
            text=text,
            is_write=self._call.is_write,
            write_status=self._write_status,
        )

    def failure(self, error: CallFailed | BadInput) -> Exception:
        is_retryable = isinstance(error, CallFailed) and error.retryable
        status = self._write_status
        if self.response is not None:
            what = f"answered {self.response.status_code}, but the body is unreadable"
            status = status or self.response.status_code
        elif is_retryable:
            what = "got no whole answer" if self._is_sent else "could not connect"
        else:
            what = "cannot be sent"
        message = f"{self._target} {what}: {error}"

        if self._call.is_write and status is not None:
            return failure_for(status, message, is_write=True)
        if isinstance(error, BadInput):
            return BadInput(message)
        if self._call.is_write and self._is_sent:
            return InDoubt(message)
        return CallFailed(message, retryable=is_retryable)

    def _note_sent(self) -> None:
        self._is_sent = True


def _reason(error: BaseException | None) -> str:
    """A bad certificate or a reset arrives wrapped in several errors that say nothing."""
    if error is None:
        return "the connection was lost"
    return str(error) or _reason(error.__cause__ or error.__context__)


async def _read_text(response: httpx2.Response, call: HttpCall) -> str:
    content = bytearray()
    async with aclosing(chunks_of(response)) as chunks:
        async for chunk in chunks:  # Decompressed a megabyte at a time.
            content += chunk
            if len(content) > call.max_bytes:
                raise CallFailed(f"it has more than maxBytes ({call.max_bytes})", retryable=False)
    media_type = response.headers.get("content-type", "").partition(";")[0].strip()
    is_text = _TEXT_TYPE.fullmatch(media_type)
    encoding = call.encoding or (is_text and response.charset_encoding) or "utf-8"
    try:
        return content.decode(encoding)
    except LookupError:
        problem = f"its charset {quoted(encoding)} is unknown"
    except UnicodeError:
        is_binary = not (is_text or call.encoding)
        problem = f"it is binary data ({media_type})" if is_binary else f"it is not {encoding} text"
    raise CallFailed(problem, retryable=False)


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
