"""The websocket that workers dial. This module is loaded only on a server that has pools."""

from ipaddress import ip_address
from typing import Any

from hypercorn.typing import ASGIReceiveCallable, ASGISendCallable

from yukta.model import Forbidden, NotFound, Refusal, Unavailable
from yukta.remote import WORKER_PATH, Disconnected, Pools, open_pools
from yukta.service import Keyring, Service, share_workers
from yukta.settings import Settings

from ._guard import key_in


async def open_door(service: Service) -> "WorkerDoor":
    pools = await service.engine.shared(open_pools)
    share_workers(service, pools)
    service.meters.worker_capacities = lambda: [worker.hello.capacity for worker in pools.workers]
    return WorkerDoor(service, pools)


class WorkerDoor:
    """An ASGI application. The token is no API key, and no API key is the token."""

    def __init__(self, service: Service, pools: Pools) -> None:
        self._service = service
        self._pools = pools
        self._token = Keyring(Settings(api_key=service.engine.settings.workers.token))

    async def __call__(self, scope: Any, receive: ASGIReceiveCallable, send: Any) -> None:
        await receive()
        try:
            self._check(scope)
        except Refusal as refusal:
            answer = "websocket.http.response"
            await send({"type": f"{answer}.start", "status": refusal.status, "headers": []})
            await send({"type": f"{answer}.body", "body": str(refusal).encode()})
            return
        await send({"type": "websocket.accept"})
        with self._service.waiting.move_on_after():  # Until calls in flight have had their time.
            await self._pools.admit(_Socket(receive, send))

    def _check(self, scope: Any) -> None:
        if scope["path"] != WORKER_PATH or not self._token.is_locked:
            raise NotFound("No worker is accepted here")
        if scope["scheme"] != "wss" and not ip_address(scope["client"][0]).is_loopback:
            raise Forbidden("A worker on another machine needs TLS: set server.certfile")
        self._token.identify(key_in(dict(scope["headers"])))
        if self._service.waiting.is_cancelled:
            raise Unavailable("This server is shutting down")


class _Socket:
    def __init__(self, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        self._receive = receive
        self._send = send

    async def send(self, message: bytes) -> None:
        await self._send({"type": "websocket.send", "bytes": message, "text": None})

    async def receive(self) -> bytes:
        event = await self._receive()
        if event["type"] != "websocket.receive" or event["bytes"] is None:
            raise Disconnected("the connection closed")
        return event["bytes"]
