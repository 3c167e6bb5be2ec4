"""SQL_QUERY, on PostgreSQL and SQLite."""

from ._query import sql_query

__all__ = ["sql_query"]
