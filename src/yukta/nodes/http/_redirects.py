"""Which redirects a call follows, and what it takes along. Nothing here does I/O."""

from collections import defaultdict
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from ._messages import HttpCall

# Any other header may be a credential, whatever it is called.
_HEADERS_FOR_ANY_ORIGIN = {"host", "accept", "accept-encoding", "accept-language", "user-agent"}
# By default, a cookie that names no domain would also go to the subdomains of its host.
_COOKIE_POLICY = DefaultCookiePolicy(
    strict_domain=True, strict_ns_domain=DefaultCookiePolicy.DomainStrictNonDomain
)


class Redirects:
    """The redirects of one call, with the cookies that they set."""

    def __init__(self, call: HttpCall, given_cookies: str) -> None:
        self._call = call
        self._given_cookies = given_cookies
        self._followed: list[httpx2.Response] = []
        # By port, since a jar takes all the services of a host for one.
        self._jars: dict[int | None, httpx2.Cookies] = defaultdict(_empty_jar)

    def follow(self, response: httpx2.Response) -> httpx2.Request | None:
        """The request that a redirect asks for, unless it would lose or leak the body."""
        before, after, call = response.request, response.next_request, self._call
        if after is None or not (call.follow_redirects and is_callable(after.url)):
            return None
        old, new = ((url.scheme, url.host, url.port) for url in (before.url, after.url))
        upgraded = (old, new) == (("http", before.url.host, None), ("https", before.url.host, None))
        to_get = (302, 303) if call.redirect_as_get else (303,)
        if after.method != before.method and (upgraded or response.status_code not in to_get):
            return None  # A GET of a login page, or of a moved endpoint, would pass for a delivery.
        if old != new and not upgraded:
            if call.body and after.method == call.method:
                return None
            self._given_cookies = ""
            for name in set(after.headers) - _HEADERS_FOR_ANY_ORIGIN:
                del after.headers[name]
        self._followed.append(response)
        self._jars[before.url.port].extract_cookies(response)
        self._add_cookies(after)
        return after

    def cookies_set(self, last: httpx2.Response) -> list[str]:
        """Every Set-Cookie from the origin of the last response, oldest first."""
        return [
            cookie
            for response in (*self._followed, last)
            if response is last or response.url.origin == last.url.origin
            for cookie in response.headers.get_list("set-cookie")
        ]

    def _add_cookies(self, request: httpx2.Request) -> None:
        """A cookie that was set on the way replaces one of its name that the call began with."""
        request.headers.encoding = "utf-8"  # Headers that were all ASCII would allow nothing else.
        self._jars[request.url.port].set_cookie_header(request)
        fresh = _pairs_in(request.headers.get("cookie", ""))
        replaced = {pair.partition("=")[0] for pair in fresh}
        given = _pairs_in(self._given_cookies)
        if pairs := [pair for pair in given if pair.partition("=")[0] not in replaced] + fresh:
            request.headers["cookie"] = "; ".join(pairs)


def is_callable(url: httpx2.URL) -> bool:
    return url.scheme in ("http", "https") and bool(url.host) and 0 <= (url.port or 0) < 2**16


def _empty_jar() -> httpx2.Cookies:
    return httpx2.Cookies(CookieJar(_COOKIE_POLICY))


def _pairs_in(cookie_header: str) -> list[str]:
    return [pair for pair in map(str.strip, cookie_header.split(";")) if pair]
