"""`POST /hooks/{sessionId}/{workflowId}`."""

from quart import Quart, request

from yukta.model import FAILED_ITSELF, Status, encode_json
from yukta.service import Delivery, Receipt, Service, Started, deliver

from ._envelope import JSON, Answer, failure, success


def add_hooks(app: Quart, service: Service) -> None:
    async def hook(session_id: str, workflow_id: str) -> Answer:
        headers = {
            name.decode("latin-1").lower(): value.decode("latin-1")
            for name, value in request.scope["headers"]
        }
        delivery = Delivery(headers, request.query_string, await request.body)
        return _answer(await deliver(service, session_id, workflow_id, delivery))

    app.add_url_rule("/hooks/<session_id>/<workflow_id>", "hook", hook, methods=["POST"])


def _answer(receipt: Receipt | None) -> Answer:
    """A sender learns nothing of why a run failed."""
    as_json = {"content-type": JSON}
    if receipt is None:
        return Answer(success(200, "The delivery starts no run", None), 200, as_json)
    execution_id, outcome = receipt
    if outcome is None:
        started = Started(execution_id=execution_id)
        return Answer(success(202, "Workflow start accepted", started), 202, as_json)
    if outcome.status is Status.SKIPPED:
        return failure(429, "The workflow is busy; try again later", request.path)
    if outcome.status in FAILED_ITSELF and not outcome.in_doubt:
        return failure(500, "The run failed", request.path)
    if outcome.status is not Status.SUCCESS:  # Only a person can continue it.
        return failure(
            422, "The run did not succeed, and sending again will not help", request.path
        )
    if not outcome.results:
        return Answer(b"", 204, {})
    return Answer(encode_json(outcome.results[0]), 200, as_json)
