"""The node types that check, reshape and keep data."""

from ._content_filter import content_filter
from ._kv_store import kv_store
from ._mapper import mapper
from ._validate import validate

__all__ = ["content_filter", "kv_store", "mapper", "validate"]
