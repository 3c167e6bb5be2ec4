"""An answer that is not a success, as the error that the engine itself would have raised."""

from contextlib import suppress
from http import HTTPStatus

import httpx
import msgspec

from yukta.model import Forbidden, Invalid, Problem, Refusal, YuktaError


class Unreachable(YuktaError, ConnectionError):
    """No answer came. If the request was sent, it may still have been carried out."""


class ServerFault(YuktaError):
    """The answer was neither a success nor one of Yukta's refusals."""


class _Fault(msgspec.Struct):
    message: str
    field: str | None = None


class _Envelope(msgspec.Struct):
    status: int
    message: str
    errors: list[_Fault] = []


def error_of(response: httpx.Response) -> YuktaError:
    with suppress(msgspec.DecodeError):
        return _refusal(msgspec.json.decode(response.read(), type=_Envelope))
    return not_yukta(response)


def not_yukta(response: httpx.Response) -> ServerFault:
    moved = f" (to {response.headers['location']})" if response.has_redirect_location else ""
    return ServerFault(
        f"{shown(response.url)} answered {response.status_code} {response.reason_phrase}{moved}, "
        "but not as a Yukta server does. Check the server's URL."
    )


def shown(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b"", query=None)).rstrip("/")


def _refusal(envelope: _Envelope) -> YuktaError:
    message = envelope.message
    if envelope.status == HTTPStatus.UNAUTHORIZED:
        return Forbidden(f"{message}\nGive a key of this server as the token, or in YUKTA_TOKEN.")
    if envelope.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE):
        return Invalid(message, (Problem(at.field or "", at.message) for at in envelope.errors))
    by_status = {kind.status: kind for kind in Refusal.__subclasses__()}
    return by_status.get(envelope.status, ServerFault)(message)
