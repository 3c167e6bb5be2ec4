"""Webhooks: the one way in that takes no key. Its secret starts its own workflow, and no more."""

import logging
import math
from contextlib import suppress
from typing import NamedTuple

from yukta.commands import Retry
from yukta.engine import Engine, Execution
from yukta.expressions import Secrets
from yukta.model import (
    FAILED_ITSELF,
    BadInput,
    Conflict,
    Forbidden,
    Invalid,
    JsonObject,
    NotFound,
    Outcome,
    Problem,
    Unavailable,
    now,
)
from yukta.nodes import WebhookOptions

from ._access import Unidentified
from ._deliveries import Delivery
from ._service import Service
from ._signatures import SCHEMES

log = logging.getLogger("yukta.hooks")


class Receipt(NamedTuple):
    """A delivery's run and, if the sender waited for it, how that ended."""

    execution_id: str
    outcome: Outcome | None = None


async def deliver(
    service: Service, session_id: str, workflow_id: str, delivery: Delivery
) -> Receipt | None:
    """Start the webhook's run; `None` if the delivery is genuine but calls for none."""
    secrets = Secrets()
    hook = await _find(service, session_id, workflow_id)
    if hook is None or not _is_genuine(delivery, hook, secrets):
        raise Unidentified("There is no such webhook, or the signature or token is wrong")
    if hook.auth == "github" and delivery.headers.get("x-github-event") == "ping":
        return None
    payload, metadata = map(secrets.mask, delivery.read())
    if not _is_wanted(hook, payload, metadata):
        return None
    delivery_id = delivery.headers.get(SCHEMES[hook.auth].id_header)
    run = await service.engine.start(
        session_id,
        workflow_id,
        payload,
        metadata=metadata,
        # With a prefix, a sender cannot name a run that was started through the API.
        idempotency_key=f"webhook/{delivery_id}" if delivery_id else None,
        idempotency_ttl=math.inf,  # Senders retry for days.
    )
    if hook.respond == "result":
        if not run.is_new:
            run = await _continued(service.engine, run)
        with service.waiting.move_on_after(hook.wait_seconds), suppress(Unavailable):
            return Receipt(run.id, await run.wait(limit=1))
    return Receipt(run.id)


async def _continued(engine: Engine, run: Execution) -> Execution:
    """A 500 invites the sender to try again, so that continues the run. No doubt is repeated."""
    snapshot = await engine.snapshot(run.id)
    if snapshot.status not in FAILED_ITSELF or snapshot.in_doubt or snapshot.dismissed:
        return run
    try:
        return await engine.command(run.id, Retry(), actor="webhook")
    except (Conflict, Forbidden, NotFound):  # Someone else was first, or it cannot go on.
        return engine.execution((await engine.snapshot(run.id)).continued_by or run.id)


async def _find(service: Service, session_id: str, workflow_id: str) -> WebhookOptions | None:
    service.engine.store.require_available()  # First, so that an outage tells nothing either.
    try:
        graph, _ = await service.engine.catalogue.prepare(session_id, workflow_id)
    except (NotFound, Invalid):
        return None
    everyones = (vertex.plugin.options for vertex in graph.vertices.values())
    return next((options for options in everyones if isinstance(options, WebhookOptions)), None)


def _is_genuine(delivery: Delivery, hook: WebhookOptions, secrets: Secrets) -> bool:
    try:
        if not (secret := secrets.reveal(hook.secret_name).strip()):
            raise ValueError("it is empty")
        return SCHEMES[hook.auth].is_genuine(secret, delivery.headers, delivery.body, now())
    except ValueError as error:
        log.error("A webhook cannot use the secret %r: %s", hook.secret_name, error)
        return False


def _is_wanted(hook: WebhookOptions, payload: JsonObject, metadata: JsonObject) -> bool:
    root = {"payload": payload, "start": payload, "metadata": metadata}
    try:
        return hook.when is None or hook.when.evaluate_on(root) is True
    except BadInput as error:
        raise Invalid("Validation failed", [Problem("body", str(error))]) from error
