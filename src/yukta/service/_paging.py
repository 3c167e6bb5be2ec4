"""Lists that come a page at a time."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Generic, TypeAlias, TypeVar

from msgspec import Meta, Struct

Item = TypeVar("Item")

Position: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]

PAGE_SIZE = 500
_LARGEST_PAGE = 1000


class Paged(Struct, Generic[Item], frozen=True):
    """Some items and, if more follow, the cursor from which to read those."""

    items: list[Item]
    next_cursor: str | None


def bounded(limit: int, default: int, most: int = _LARGEST_PAGE) -> int:
    return min(limit, most) if limit > 0 else default


async def page_of(
    read: Callable[[int], Awaitable[list[Item]]], limit: int, id_of: Callable[[Item], str]
) -> Paged[Item]:
    """Reads one item too many, to learn whether another page follows."""
    limit = bounded(limit, PAGE_SIZE)
    items = await read(limit + 1)
    return Paged(items[:limit], id_of(items[limit - 1]) if len(items) > limit else None)


async def page_by_cursor(
    read: Callable[[int], Awaitable[list[tuple[str, Item]]]], limit: int
) -> Paged[Item]:
    """For a list that gives each item with its cursor."""
    page = await page_of(read, limit, lambda pair: pair[0])
    return Paged([item for _, item in page.items], page.next_cursor)
