"""Messages by column, which is how they travel and how they are stored.

A step that changes only payloads then touches nothing else, and a shared envelope is written once.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Final

from msgspec import Struct
from msgspec.structs import astuple

from yukta.model import Envelope, Json, Message, json_decoder
from yukta.store import Page

BATCH_SIZE: Final = 256
BATCH_BYTES: Final = 2**20  # Of large messages, a batch has only as many as fit, or one.


class Columns(Struct, gc=False):
    """Never changed once made, so any number of children may share them."""

    payloads: list[Json]
    envelopes: list[Envelope]
    indexes: list[int]

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "Columns":
        if len(messages) == 1:
            [only] = messages
            return cls([only.payload], [only.envelope], [only.index])
        return cls(
            [message.payload for message in messages],
            [message.envelope for message in messages],
            [message.index for message in messages],
        )

    @classmethod
    def joined(cls, parts: Sequence["Columns"]) -> "Columns":
        return cls(
            [*chain.from_iterable(part.payloads for part in parts)],
            [*chain.from_iterable(part.envelopes for part in parts)],
            [*chain.from_iterable(part.indexes for part in parts)],
        )

    def __len__(self) -> int:
        return len(self.payloads)

    def __getitem__(self, part: slice) -> "Columns":
        return Columns(self.payloads[part], self.envelopes[part], self.indexes[part])

    def at(self, places: Sequence[int]) -> "Columns":
        return Columns(*([column[place] for place in places] for column in astuple(self)))

    def messages(self) -> list[Message]:
        return [*map(Message, self.payloads, self.envelopes, self.indexes)]

    def distinct_envelopes(self) -> list[Envelope]:
        envelopes = self.envelopes
        if envelopes and envelopes.count(envelopes[0]) == len(envelopes):
            return envelopes[:1]
        return [*dict.fromkeys(envelopes)]


class Batch(Struct, gc=False):
    """Messages from one parent that were ready together, with their offsets in its output."""

    source: str
    offsets: Sequence[int]
    columns: Columns
    size: int = 0  # In bytes, if it was recorded.

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        offsets = [offset for part in parts for offset in part.offsets]
        columns = Columns.joined([part.columns for part in parts])
        return cls(parts[0].source, offsets, columns, sum(part.size for part in parts))

    def message(self, place: int) -> Message:
        columns = self.columns
        return Message(columns.payloads[place], columns.envelopes[place], columns.indexes[place])


def in_batches(source: str, offsets: Sequence[int], columns: Columns) -> list[Batch]:
    parts = (slice(start, start + BATCH_SIZE) for start in range(0, len(offsets), BATCH_SIZE))
    return [Batch(source, offsets[part], columns[part]) for part in parts]


class Packed(Struct, frozen=True, array_like=True, gc=False):
    """Columns as the journal keeps them. Changing this changes the format."""

    envelopes: list[Envelope]
    owners: list[int] | None  # Each message's envelope, unless there is only one.
    indexes: list[int]
    payloads: list[Json]
    time_ms: int | None = None  # When they left their node.

    @classmethod
    def of(
        cls, columns: Columns, distinct: list[Envelope] | None = None, time_ms: int | None = None
    ) -> "Packed":
        distinct = distinct or columns.distinct_envelopes()
        owners = None
        if len(distinct) > 1:
            places = {envelope: place for place, envelope in enumerate(distinct)}
            owners = [places[envelope] for envelope in columns.envelopes]
        return cls(distinct, owners, columns.indexes, columns.payloads, time_ms)

    def unpacked(self) -> Columns:
        if self.owners is None:
            return Columns(self.payloads, self.envelopes * len(self.payloads), self.indexes)
        return Columns(self.payloads, [self.envelopes[at] for at in self.owners], self.indexes)


decode_packed = json_decoder(Packed).decode_lines


def decode_columns(page: Page) -> Columns:
    return Columns.joined([packed.unpacked() for packed in decode_packed(page.body)])


def timed_messages(page: Page) -> Iterator[tuple[Message, float]]:
    """Each with the time at which it left its node."""
    for packed in decode_packed(page.body):
        for message in packed.unpacked().messages():
            yield message, packed.time_ms / 1000 if packed.time_ms else message.envelope.timestamp
