"""The journal and its queries, written once for SQLite and PostgreSQL."""

from ._audit import AuditEntry
from ._backend import Backend
from ._commit import Commit
from ._database import retries_through_outages
from ._definitions import Contents, Version
from ._journal import Feed, Journal, Page
from ._runs import FAILED, IN_DOUBT, RunFilter, RunRow
from ._sqlite import back_up
from ._store import Store, backend_for, open_store

__all__ = [
    "FAILED",
    "IN_DOUBT",
    "AuditEntry",
    "Backend",
    "Commit",
    "Contents",
    "Feed",
    "Journal",
    "Page",
    "RunFilter",
    "RunRow",
    "Store",
    "Version",
    "back_up",
    "backend_for",
    "open_store",
    "retries_through_outages",
]
