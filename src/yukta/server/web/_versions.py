"""A workflow's saved versions, and what differs between two of them."""

from functools import partial
from typing import Any

import trio

from yukta import service as ops

from ._text import as_written, as_yaml, diff
from ._visit import Page, Visit


async def versions(
    visit: Visit,
    session_id: str,
    workflow_id: str,
    version: str | None = None,
    against: str | None = None,
) -> Page:
    """By default the newest version, against the one before it."""
    call, where = visit.call, {"session_id": session_id, "workflow_id": workflow_id}
    saved = await ops.list_versions(call, **where)
    ids = [each.id for each in saved]
    version = version or ids[0]
    read = partial(ops.get_version, call, **where)
    chosen = as_written(await read(version=version))
    against = against or next((each for each in ids if each < version), None)
    session = await ops.get_session(call, session_id=session_id)
    context: dict[str, Any] = {
        "saved": {each.id: each for each in saved},
        "current": ids[0] if workflow_id in session.workflow_ids else None,
        "version": version,
        "against": against,
    }
    if against is not None:
        context["summary"] = await ops.diff_versions(call, **where, from_=against, to=version)
        other = as_written(await read(version=against))
        context["lines"] = await trio.to_thread.run_sync(diff, other, chosen)
    else:
        context["text"] = await trio.to_thread.run_sync(as_yaml, chosen)
    return Page("versions.html", {**where, **context})
