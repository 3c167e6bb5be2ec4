"""Sessions, their workflows' versions, and the compiled graphs that runs share.

A definition is stored under its content hash, which version ids and runs show to every viewer. So
the hash is keyed, or it would confirm a guess at a credential in the definition.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import NamedTuple, TypeAlias, TypeVar

import attrs
import trio
from cachetools import LRUCache
from msgspec import Struct, structs

from yukta.graph import Graph, Registry, check_session, compile_workflow
from yukta.model import Json, NotFound, Session, Workflow, encode_json
from yukta.plugin import KeyedLock
from yukta.settings import Settings
from yukta.store import Store, Version

_SESSIONS_CACHED = 1024
_NODES_CACHED = 50_000


# Entered around a save or, with `None`, a deletion. What it writes as it exits shares that commit.
Hook: TypeAlias = Callable[[str, Session | None], AbstractAsyncContextManager[None]]


class Applied(Struct, frozen=True, rename="camel"):
    """What applying a session changed."""

    session_id: str
    created_workflows: list[str]
    removed_workflows: list[str]
    warnings: list[str]


class Prepared(NamedTuple):
    """All that starting a run needs."""

    graph: Graph
    project_path: str | None


class _Known(NamedTuple):
    session: Session
    hashes: dict[str, str]  # By workflow: that of its newest version.


class Catalogue:
    """Changes to one session take turns, and every server has them when they return."""

    def __init__(self, store: Store, registry: Registry, settings: Settings) -> None:
        self.registry = registry
        self.hooks: list[Hook] = []
        self._store = store
        self._settings = settings
        self._sessions = LRUCache[str, _Known](_SESSIONS_CACHED)
        self._graphs = LRUCache[str, Graph](_NODES_CACHED, lambda graph: len(graph.vertices))
        self._loading = KeyedLock()  # By session or content hash.
        self._changes = 0  # So that a session which was read during a change is not kept.
        store.members.listeners["session"].append(self._forget)

    async def apply(self, document: Json) -> Applied:
        """Replace a whole session. An invalid one changes nothing."""
        session, graphs = await trio.to_thread.run_sync(
            check_session, document, self.registry, self._settings
        )
        async with self._changing(session.session_id) as old:
            await self._save(session, graphs)
        removed = [name for name in old.workflows if name not in graphs] if old else []
        warnings = [str(warning) for graph in graphs.values() for warning in graph.warnings]
        return Applied(session.session_id, list(graphs), removed, warnings)

    async def roll_back(self, session_id: str, workflow_id: str, version_id: str) -> None:
        """Save an old version as the newest. It brings back a workflow that was removed."""
        async with self._changing(session_id) as old:
            session = _found(old, session_id)
            graph = await self.graph(
                (await self.version(session_id, workflow_id, version_id)).content_hash
            )
            workflows = {**session.workflows, workflow_id: graph.workflow}
            await self._save(structs.replace(session, workflows=workflows), {}, workflow_id)

    async def set_note(
        self, session_id: str, workflow_id: str, version_id: str, note: str | None
    ) -> None:
        async with self._changing(session_id) as old:
            _found(old, session_id)
            await self.version(session_id, workflow_id, version_id)
            self._store.definitions.set_note(session_id, workflow_id, version_id, note)

    async def delete(self, session_id: str, require_idle: Callable[[], Awaitable[None]]) -> None:
        """Forget a session, its versions, runs and entries, unless `require_idle` raises."""
        async with self._changing(session_id) as old:
            _found(old, session_id)
            async with self._writing(session_id, None):
                await require_idle()
                self._store.definitions.delete_session(session_id)
                self._store.entries.of(session_id).clear()
                self._store.retention.hide_session(session_id)
                self._sessions.pop(session_id, None)
        await self._store.retention.clear_session(session_id)

    @asynccontextmanager
    async def editing(self, session_id: str) -> AsyncIterator[None]:
        """Around reading a session and saving what is made of it, so that no edit is lost."""
        self._store.require_available()
        async with self._store.locks.take(("edit", session_id)):
            await self._forget_if_shared(session_id)
            yield

    async def current(self, session_id: str, workflow_id: str) -> Workflow:
        return _workflow_of(await self.session(session_id), workflow_id)

    async def session(self, session_id: str) -> Session:
        return (await self._known(session_id)).session

    async def version(self, session_id: str, workflow_id: str, version_id: str) -> Version:
        for version in await self._store.definitions.versions(session_id, workflow_id):
            if version.id == version_id:
                return version
        raise NotFound(f"Version not found: {version_id}")

    async def prepare(
        self, session_id: str, workflow_id: str, version_id: str | None = None
    ) -> Prepared:
        session, hashes = await self._known(session_id)
        if version_id is not None:
            version = await self.version(session_id, workflow_id, version_id)
            return Prepared(await self.graph(version.content_hash), session.project_path)
        workflow = _workflow_of(session, workflow_id)
        # The two are read at different moments, between which another server may have saved.
        at_hand = None if self._store.backend.is_shared else workflow
        return Prepared(await self.graph(hashes[workflow_id], at_hand), session.project_path)

    async def graph(self, content_hash: str, workflow: Workflow | None = None) -> Graph:
        """Compiled once, however many ask at the same time."""
        if graph := self._graphs.get(content_hash):
            return graph
        async with self._loading.take(content_hash):
            if content_hash not in self._graphs:
                workflow = workflow or await self.workflow(content_hash)
                graph = await trio.to_thread.run_sync(
                    compile_workflow, workflow, self.registry, self._settings
                )
                self._keep(content_hash, graph)
            return self._graphs[content_hash]

    async def workflow(self, content_hash: str) -> Workflow:
        """The definition that a run or a version is pinned to."""
        if graph := self._graphs.get(content_hash):
            return graph.workflow
        workflow = await self._store.definitions.workflow(content_hash)
        if workflow is None:
            raise NotFound(f"The definition {content_hash} is no longer stored")
        return workflow

    @asynccontextmanager
    async def _changing(self, session_id: str) -> AsyncIterator[Session | None]:
        self._store.require_available()
        async with self._store.locks.take(("session", session_id)):
            await self._store.confirm()
            await self._forget_if_shared(session_id)
            known = await self._load(session_id)
            yield known.session if known else None
            await self._store.confirm()

    @asynccontextmanager
    async def _writing(self, session_id: str, session: Session | None) -> AsyncIterator[None]:
        async with AsyncExitStack() as hooks:
            for hook in self.hooks:
                await hooks.enter_async_context(hook(session_id, session))
            yield
        self._changes += 1
        await self._store.members.announce("session", session_id)

    async def _save(
        self, session: Session, graphs: dict[str, Graph], always: str | None = None
    ) -> None:
        definitions, session_id = self._store.definitions, session.session_id
        earlier = {name: await definitions.versions(session_id, name) for name in session.workflows}
        hashes = {}
        async with self._writing(session_id, session):
            for name, workflow in session.workflows.items():
                newest = earlier[name][0].content_hash if earlier[name] else ""
                keyed = self._store.keyed_hash(encode_json(workflow))
                # A store may hold versions from before it had a key.
                if name != always and newest in (keyed, workflow.content_hash()):
                    hashes[name] = newest
                else:
                    hashes[name] = keyed
                    definitions.add_version(session_id, workflow, keyed, earlier[name])
            definitions.save_session(session)
            self._sessions[session_id] = _Known(session, hashes)
            for name, graph in graphs.items():
                self._keep(hashes[name], graph)

    def _keep(self, content_hash: str, graph: Graph) -> None:
        self._graphs[content_hash] = attrs.evolve(graph, content_hash=content_hash)

    async def _forget(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)
        self._changes += 1

    async def _forget_if_shared(self, session_id: str) -> None:
        """The notice of a server that saved it and then died may not have been read yet."""
        if self._store.locks.has_had_company:
            await self._forget(session_id)

    async def _known(self, session_id: str) -> _Known:
        return self._sessions.get(session_id) or _found(await self._load(session_id), session_id)

    async def _load(self, session_id: str) -> _Known | None:
        definitions = self._store.definitions
        async with self._loading.take(session_id):
            while session_id not in self._sessions:
                changes = self._changes
                await self._store.confirm()
                session = await definitions.session(session_id)
                hashes = await definitions.newest_hashes(session_id) if session else {}
                if changes == self._changes:
                    if session is None or not hashes:  # Or it was deleted between the two reads.
                        return None
                    self._sessions[session_id] = _Known(session, hashes)
            return self._sessions[session_id]


def _workflow_of(session: Session, workflow_id: str) -> Workflow:
    if workflow_id not in session.workflows:
        known = f"Session {session.session_id} has: {', '.join(session.workflows)}"
        raise NotFound(f"Workflow not found: {workflow_id}. {known}")
    return session.workflows[workflow_id]


Found = TypeVar("Found")


def _found(value: Found | None, session_id: str) -> Found:
    if value is None:
        raise NotFound(f"Session not found: {session_id}")
    return value
