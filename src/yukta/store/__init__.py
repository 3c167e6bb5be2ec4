"""The journal and its queries, written once for SQLite and PostgreSQL."""

from ._audit import AuditEntry
from ._backend import Backend
from ._commit import Commit, Decision
from ._database import retries_through_outages
from ._definitions import Contents, Version
from ._journal import Feed, Journal, Page
from ._membership import Endpoint, Membership
from ._ownership import NOBODY, AbortReason, Ownership
from ._runs import FAILED, IN_DOUBT, RunFilter, RunRow
from ._servers import Server
from ._sqlite import back_up
from ._store import Store, backend_for, open_store
from ._tickets import Stage, Ticket, Tickets
from ._waits import WaitRow

__all__ = [
    "FAILED",
    "IN_DOUBT",
    "NOBODY",
    "AbortReason",
    "AuditEntry",
    "Backend",
    "Commit",
    "Contents",
    "Decision",
    "Endpoint",
    "Feed",
    "Journal",
    "Membership",
    "Ownership",
    "Page",
    "RunFilter",
    "RunRow",
    "Server",
    "Stage",
    "Store",
    "Ticket",
    "Tickets",
    "Version",
    "WaitRow",
    "back_up",
    "backend_for",
    "open_store",
    "retries_through_outages",
]
