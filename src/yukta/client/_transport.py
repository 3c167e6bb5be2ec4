"""HTTP with the server: the envelope, pages, and event streams that survive a lost connection."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import quote

import httpx
from httpx_sse import ServerSentEvent, SSEError, connect_sse

from yukta.model import Invalid, Json, Unavailable, copy_json, decode_json, encode_json, quoted

from ._errors import ServerFault, Unreachable, error_of, not_yukta, shown

DEFAULT_URL = "http://localhost:8080"

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LONGEST_SILENCE = 60.0  # The server pings an idle stream every 15 s.
_RECONNECT_PATIENCE = 60.0
_RECONNECT_INTERVAL = 0.25


def path_of(template: str, *ids: str) -> str:
    """`path_of("/api/sessions/{}", id)`. Whatever an id holds, it stays one segment."""
    if "" in ids:
        raise Invalid("An id cannot be empty")
    segments = (quote(text, safe="", errors="surrogateescape") for text in ids)
    return template.format(*(s if s.strip(".") else s.replace(".", "%2E") for s in segments))


class Transport:
    """One pool of connections. Parameters that are `None` are left out."""

    def __init__(self, url: str | None, token: str | None, timeout: float | None) -> None:
        base = _checked_url(url or os.environ.get("YUKTA_SERVER_URL") or DEFAULT_URL)
        token = (os.environ.get("YUKTA_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise Invalid("The token has a character that no key has; copy it again")
        self.url = shown(base)
        self._timeout = timeout or None
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=self._timeout,
            verify=base.scheme == "https",  # Loading certificates takes longer than most calls.
            trust_env=base.host not in _LOOPBACK,  # A proxy's localhost is another machine.
        )

    def close(self) -> None:
        self._http.close()

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Json] = {},
        body: Json = None,
        headers: Mapping[str, str | None] = {},
    ) -> tuple[Json, httpx.Headers]:
        """The `data` of the answer, and its headers."""
        kinds = {"Accept": "application/json", "Content-Type": "application/json"}
        with self._reaching():
            response = self._http.request(
                method,
                path,
                params=given(query),
                content=None if body is None else encode_json(copy_json(body)),
                headers=kinds | given(headers),
            )
        if not response.is_success:
            raise error_of(response)
        try:
            answer = decode_json(response.content)
            return answer.get("data") if "message" in answer else answer, response.headers
        except (ValueError, TypeError, AttributeError):
            raise not_yukta(response) from None

    def pages(self, path: str, query: Mapping[str, Json] = {}) -> Iterator[Json]:
        cursor = None
        while True:
            items, headers = self.request("GET", path, {**query, "cursor": cursor})
            yield from items
            if (cursor := headers.get("X-Next-Cursor")) is None:
                return

    def stream(
        self, path: str, query: Mapping[str, Json], after: str | None = None
    ) -> Iterator[ServerSentEvent]:
        """The events of one connection."""
        with (
            self._reaching(),
            connect_sse(
                self._http,
                "GET",
                path,
                params=given(query),
                headers=given({"Last-Event-ID": after}),
                timeout=httpx.Timeout(self._timeout, read=_LONGEST_SILENCE),
            ) as source,
        ):
            if not source.response.is_success:
                raise error_of(source.response)
            try:
                yield from (event for event in source.iter_sse() if event.data)
            except SSEError:
                raise not_yukta(source.response) from None

    def follow(
        self, path: str, query: Mapping[str, Json], has_ended: Callable[[], bool]
    ) -> Iterator[str]:
        """The data of a run's stream, with no gap and no repeat, across restarts of the server.

        A server that shuts down closes a stream just as the run's end does. So the stream is over
        only when a connection made after that end brings nothing new.
        """
        position, is_last_try = None, has_ended()
        away_since: float | None = None
        while True:
            start = position
            try:
                for event in self.stream(path, query, position):
                    position, away_since = event.id, None
                    yield event.data
                if is_last_try and position == start:
                    return
                away_since = None
                if is_last_try := has_ended():
                    continue
            except (Unreachable, Unavailable, ServerFault):
                away_since = away_since or time.monotonic()
                if time.monotonic() - away_since > _RECONNECT_PATIENCE:
                    raise
            time.sleep(_RECONNECT_INTERVAL)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(
                f"Cannot connect to {self.url}: {error}\n"
                "Start a server with 'yukta serve', or name another with --url or YUKTA_SERVER_URL."
            ) from error
        except httpx.TimeoutException as error:
            raise Unreachable(
                f"{self.url} did not answer within the timeout. It may still do what was asked."
            ) from error
        except httpx.RequestError as error:
            raise Unreachable(f"The connection to {self.url} was lost: {error}") from error


def given(values: Mapping[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in values.items() if value is not None}


def _checked_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise Invalid(f"The server's URL must look like {DEFAULT_URL}, not {quoted(text)}")
    return url
