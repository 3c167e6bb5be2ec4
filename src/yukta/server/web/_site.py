"""The paths of the control room, and the way from a request to a page."""

import re
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any, TypeAlias, cast

import trio
from hypercorn.typing import HTTPScope
from quart import Quart, Response, request

from yukta import service as ops
from yukta.model import Invalid, Refusal, Unavailable
from yukta.service import (
    Invocation,
    Parameter,
    Service,
    Unidentified,
    parameters_of,
    read_arguments,
)

from .._envelope import report_fault
from .._guard import Guard
from .._sign_ins import LIFETIME
from . import _editor, _lists, _versions, _workflow
from ._assets import asset
from ._drawings import Drawings
from ._render import render
from ._visit import Page, Redirect, Visit

View: TypeAlias = Callable[..., Awaitable[Page | Redirect]]

_SESSION = "/sessions/<sessionId>"
_WORKFLOW = _SESSION + "/workflow/<workflowId>"

# After its `Visit`, a view takes its arguments from the path, the query and the form.
VIEWS: tuple[tuple[str, str, View], ...] = (
    ("GET", "/", _lists.home),
    ("GET", "/approvals", _lists.approvals),
    ("GET", "/history", _lists.history),
    ("GET", "/executions/<executionId>", _workflow.find_run),
    ("GET", "/plugins", _lists.plugins),
    ("GET", "/control", _lists.control),
    ("GET", "/sessions/new", _editor.edit),
    ("POST", "/sessions/new", _editor.save),
    ("GET", "/sessions/new/", _lists.session_named_new),
    ("GET", _SESSION, _lists.session),
    ("GET", _SESSION + "/edit", _editor.edit),
    ("POST", _SESSION + "/edit", _editor.save),
    ("GET", _SESSION + "/workflow", _editor.add_workflow),
    ("GET", _WORKFLOW, _workflow.workflow),
    ("GET", _WORKFLOW + "/versions", _versions.versions),
    ("GET", _WORKFLOW + "/edit", _editor.edit),
    ("POST", _WORKFLOW + "/edit", _editor.save),
    ("POST", "/editor/preview", _editor.preview),
)

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def add_web(app: Quart, service: Service, guard: Guard) -> None:
    app.config["MAX_FORM_MEMORY_SIZE"] = None  # The gate has seen to it.
    drawings = Drawings()
    for method, rule, view in VIEWS:
        endpoint = _Endpoint(service, guard, drawings, view)
        app.add_url_rule(rule, f"{method} {rule}", endpoint.answer, methods=[method])
    app.add_url_rule("/sign-in", "sign in", partial(_sign_in, guard), methods=["POST"])
    app.add_url_rule("/sign-out", "sign out", partial(_sign_out, guard), methods=["POST"])
    app.add_url_rule("/assets/<name>", "assets", asset)


class _Endpoint:
    def __init__(self, service: Service, guard: Guard, drawings: Drawings, view: View) -> None:
        self._service = service
        self._guard = guard
        self._drawings = drawings
        self._view = view

    async def answer(self, **from_path: str) -> Response:
        scope = cast(HTTPScope, request.scope)
        try:
            caller = await self._guard.identify(scope, dict(scope["headers"]))
        except Unidentified:
            return await _ask_for_a_key(_here())
        except Unavailable as error:
            return await _respond(_apology(error))
        visit = Visit(
            Invocation(self._service, caller), self._drawings, "x-refresh" in request.headers
        )
        inbox = []
        try:
            page = await self._view(visit, **await self._arguments(from_path))
            if isinstance(page, Redirect):
                return _go_to(page.location)
            inbox = await ops.list_inbox(visit.call, limit=_lists.INBOX_SIZE)
        except Exception as error:
            page = _apology(error)
        is_signed_in = self._guard.rest_keys.is_locked
        return await _respond(page, visit=visit, inbox=inbox, is_signed_in=is_signed_in)

    async def _arguments(self, from_path: dict[str, str]) -> dict[str, Any]:
        given = {**request.args.to_dict(), **(await request.form).to_dict(), **from_path}
        values = {key: text for key, text in given.items() if text}
        return read_arguments(self._parameters, values, values)

    @cached_property
    def _parameters(self) -> dict[str, Parameter]:
        parameters = parameters_of(self._view)
        del parameters["visit"]
        return parameters


async def _sign_in(guard: Guard) -> Response:
    form = await request.form
    destination = form["next"] if _OWN_PATH.fullmatch(form.get("next", "")) else "/"
    try:
        caller = guard.rest_keys.identify(form.get("key", "").strip().encode())
    except Unidentified as refusal:
        return await _ask_for_a_key(destination, str(refusal))
    response, sign_ins = _go_to(destination), guard.sign_ins
    if not guard.rest_keys.is_locked:
        return response
    cookie = sign_ins.cookie_name
    try:
        await sign_ins.end(request.cookies.get(cookie, ""))  # Or it could never be signed out.
        token = await sign_ins.begin(caller)
    except Unavailable as error:
        return await _respond(_apology(error))
    # Behind a proxy that ends TLS, only the browser knows that it is in use.
    is_secure = request.is_secure or (request.origin or "").startswith("https:")
    response.set_cookie(cookie, token, LIFETIME, secure=is_secure, httponly=True, samesite="Lax")
    return response


async def _sign_out(guard: Guard) -> Response:
    response, cookie = _go_to("/"), guard.sign_ins.cookie_name
    try:
        await guard.sign_ins.end(request.cookies.get(cookie, ""))
    except Unavailable as error:
        response = await _respond(_apology(error))
    response.delete_cookie(cookie)
    return response


async def _ask_for_a_key(destination: str, problem: str | None = None) -> Response:
    page = Page("sign_in.html", {"destination": destination, "problem": problem}, 401)
    response = await _respond(page)
    response.headers["www-authenticate"] = "Bearer"
    return response


def _apology(error: Exception) -> Page:
    if isinstance(error, Refusal):
        status, message = error.status, str(error)
    else:
        status, message = 500, report_fault(error, request.path)
    title = "Check the request" if isinstance(error, Invalid) else HTTPStatus(status).phrase
    return Page("error.html", {"status": status, "title": title, "message": message}, status)


async def _respond(page: Page, **shared: object) -> Response:
    context = {"theme": request.cookies.get("theme"), **shared, **page.context}
    text = await trio.to_thread.run_sync(render, page.template, context)
    return Response(text, page.status, _HEADERS, content_type="text/html; charset=utf-8")


def _go_to(location: str) -> Response:
    return Response("", HTTPStatus.SEE_OTHER, {"location": location})


def _here() -> str:
    path = request.scope["raw_path"] + b"?" + request.query_string
    return path.decode("latin-1").removesuffix("?")
