"""The libraries under Yukta with no engine on top, as the most that it could reach."""

import functools
import json
from collections.abc import Iterator
from contextlib import AsyncExitStack

import httpx2
import hypercorn.trio
import trio
from hypercorn.config import Config
from quart import request
from quart_trio import QuartTrio

from yukta.server._app import LeanApp
from yukta.server._listener import open_listener
from yukta.settings import load_settings

from ._http import CHAT_PATH, HOST, RUN_PATH, runs_over_http
from ._processes import on_a_port, slow_mock
from ._workload import STEPS, Figures, Job, Payload, payload


def rest(connections: int, is_tuned: bool) -> Figures:
    with on_a_port("bare", "serve", is_tuned=is_tuned) as port:
        return runs_over_http(port, connections)


def serve(port: int, is_tuned: bool) -> None:
    """Tuned means on Yukta's own listener and Quart classes, and else as the libraries come."""
    app = (LeanApp if is_tuned else QuartTrio)(__name__)

    @app.post(RUN_PATH)
    async def run() -> Payload:
        return payload(json.loads(await request.body)["n"] + STEPS)

    async def listen() -> None:
        async with AsyncExitStack() as stack, trio.open_nursery() as nursery:
            if is_tuned:
                settings = load_settings({"server.port": port}, environ={}).server
                listener = await stack.enter_async_context(open_listener(settings, has_a_key=False))
                nursery.start_soon(listener.serve, app)
            else:
                config = Config.from_mapping(bind=f"{HOST}:{port}", keep_alive_max_requests=2**30)
                await nursery.start(hypercorn.trio.serve, app, config)
            print("ready", flush=True)

    trio.run(listen)


def calls(to_model: bool, count: int, at_once: int, delay: float) -> Figures:
    async def call(client: httpx2.AsyncClient, item: Payload) -> Payload:
        if not to_model:
            return dict((await client.post("/", json=item)).raise_for_status().json())
        chat = {"model": "mock", "messages": [{"role": "user", "content": json.dumps(item)}]}
        answer = (await client.post(CHAT_PATH, json=chat)).raise_for_status().json()
        return dict(json.loads(answer["choices"][0]["message"]["content"]))

    async def work(client: httpx2.AsyncClient, todo: Iterator[int], done: list[Payload]) -> None:
        for n in todo:
            done.append(await call(client, payload(n)))

    async def measure(url: str) -> Figures:
        limits = httpx2.Limits(max_connections=at_once, max_keepalive_connections=at_once)
        async with httpx2.AsyncClient(base_url=url, limits=limits, trust_env=False) as client:
            for job in Job.warm_up_then_measured(count):
                results: list[Payload] = []
                worker = functools.partial(work, client, iter(range(job.count)), results)
                async with trio.open_nursery() as nursery:
                    for _ in range(at_once):
                        nursery.start_soon(worker)
                figures = job.finish(results, steps=1)
        return figures

    with slow_mock(delay) as port:
        return trio.run(measure, f"http://{HOST}:{port}")
