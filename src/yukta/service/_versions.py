"""The saved versions of a workflow."""

from typing import Annotated

import trio
from msgspec import Meta

from yukta.graph import Registry
from yukta.model import Workflow, encode_json, iso_time

from ._access import Role
from ._operation import Reach, View, operation
from ._service import Invocation
from ._unmasking import changed_credentials


class SavedVersion(View, frozen=True, kw_only=True):
    """One save of a workflow."""

    id: str
    saved_at: str
    note: str | None = None


class Difference(View, frozen=True, kw_only=True):
    """What changed between two versions. An edge is written `source -> target:port`.

    `changedCredentials` has the places, such as `call.headers.Authorization`, and never the values.
    """

    description_changed: bool
    changed_settings: list[str]
    added_nodes: list[str]
    removed_nodes: list[str]
    changed_nodes: list[str]
    changed_credentials: list[str]
    added_edges: list[str]
    removed_edges: list[str]


class RolledBack(View, frozen=True, kw_only=True):
    """The version that is now the current definition."""

    workflow_id: str
    version: str


class Noted(RolledBack, frozen=True, kw_only=True):
    """A version and its new note."""

    note: str | None


@operation(Role.VIEWER, Reach.SESSION)
async def list_versions(
    call: Invocation, *, session_id: str, workflow_id: str
) -> list[SavedVersion]:
    """List the newest 20 versions of a workflow, even of one that was removed."""
    versions = await call.engine.store.definitions.versions(session_id, workflow_id)
    if not versions:
        await call.engine.catalogue.current(session_id, workflow_id)  # To say what is missing.
    return [
        SavedVersion(id=each.id, saved_at=iso_time(each.saved_at), note=each.note)
        for each in versions
    ]


@operation(Role.VIEWER, Reach.SESSION)
async def diff_versions(
    call: Invocation, *, session_id: str, workflow_id: str, from_: str, to: str | None = None
) -> Difference:
    """Compare a version with another or, by default, with the current definition."""
    catalogue = call.engine.catalogue

    async def definition(version_id: str) -> Workflow:
        version = await catalogue.version(session_id, workflow_id, version_id)
        return await catalogue.workflow(version.content_hash)

    old = await definition(from_)
    new = await (catalogue.current(session_id, workflow_id) if to is None else definition(to))
    return await trio.to_thread.run_sync(_difference, old, new, catalogue.registry)


@operation(Role.ADMIN, Reach.SESSION, mcp_role=Role.OPERATOR)
async def roll_back(
    call: Invocation, *, session_id: str, workflow_id: str, version: str
) -> RolledBack:
    """Save an old version as the newest. Runs that have started keep their definition."""
    async with call.engine.catalogue.editing(session_id):
        await call.engine.catalogue.roll_back(session_id, workflow_id, version)
    return RolledBack(workflow_id=workflow_id, version=version)


@operation(Role.ADMIN, Reach.SESSION, mcp_role=Role.OPERATOR)
async def note_version(
    call: Invocation,
    *,
    session_id: str,
    workflow_id: str,
    version: str,
    note: Annotated[str, Meta(max_length=4096)] = "",
) -> Noted:
    """Write a note on a version. A blank one clears it."""
    kept = note.strip() or None
    await call.engine.catalogue.set_note(session_id, workflow_id, version, kept)
    return Noted(workflow_id=workflow_id, version=version, note=kept)


def _difference(old: Workflow, new: Workflow, registry: Registry) -> Difference:
    # Nodes are compared as text, since the order of a branch's cases counts, and 1 is not `true`.
    before, after = (
        {node.node_id: encode_json(node) for node in each.nodes} for each in (old, new)
    )
    old_edges, new_edges = (
        dict.fromkeys(f"{edge.source} -> {edge.target}:{edge.source_port}" for edge in each.edges)
        for each in (old, new)
    )
    settings = zip(Workflow.__struct_fields__, Workflow.__struct_encode_fields__, strict=True)
    return Difference(
        description_changed=old.description != new.description,
        changed_settings=[
            key
            for name, key in settings
            if name not in ("description", "nodes", "edges")
            and getattr(old, name) != getattr(new, name)
        ],
        added_nodes=[name for name in after if name not in before],
        removed_nodes=[name for name in before if name not in after],
        changed_nodes=[name for name in after if before.get(name, after[name]) != after[name]],
        changed_credentials=list(changed_credentials(old, new, registry)),
        added_edges=[edge for edge in new_edges if edge not in old_edges],
        removed_edges=[edge for edge in old_edges if edge not in new_edges],
    )
