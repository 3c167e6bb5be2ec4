"""Turning what a plugin returns into messages: envelopes, ids, keys, copies and masks."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import Struct, field, structs

from yukta.engine.journal import BATCH_SIZE, MAIN, Columns, blank_message, call_key
from yukta.expressions import Secrets
from yukta.graph import Vertex
from yukta.model import (
    DEFAULT_PORT,
    HISTORY_LIMIT,
    BadInput,
    Envelope,
    Failure,
    Json,
    JsonObject,
    Message,
    copy_json,
    digest,
    now,
    quoted,
)
from yukta.plugin import DROP, KEEP, Many, Output

_ENVELOPES_CACHED = 16
_SHORTEST_SHARED_SECRET = 8  # A shorter one would blot out words in other nodes' logs.
_PLAIN = Output()
_cached_digest = lru_cache(maxsize=4096)(digest)


class MessageFactory(Struct, eq=False):
    """Makes the messages of one node in one run."""

    _vertex: Vertex
    _origin: str
    is_careful: bool
    _counts_attempts: bool
    _into: str | None
    _runs_secrets: Secrets
    _secrets: Secrets = field(default_factory=Secrets)
    _made: dict[tuple[Envelope, str | int], Envelope] = {}

    @classmethod
    def of(cls, vertex: Vertex, origin: str, runs_secrets: Secrets) -> "MessageFactory":
        policy = vertex.policy
        return cls(
            vertex,
            origin,
            vertex.plugin.type.careful,
            policy.guards_messages,
            policy.into,
            runs_secrets,
        )

    @property
    def is_transparent(self) -> bool:
        """Whether messages reach the plugin just as they are."""
        return self.is_careful and not self._counts_attempts and self._into is None

    def call_key(self, message: Message, step: str = MAIN) -> str:
        seed, path = message.envelope.seed, message.envelope.path
        return call_key(self._origin, self._vertex.id, seed, message.index, path, step)

    def blank(self, recipe: str = "", metadata: JsonObject | None = None) -> Message:
        """A message that comes from nowhere, for a trigger or an aggregate to transform."""
        return blank_message(self._origin, self._vertex.id, recipe, metadata)

    def for_plugin(self, message: Message, attempt: int = 1) -> Message:
        """The message as the plugin is to see it."""
        envelope = message.envelope
        if self._into is not None and not isinstance(message.payload, dict):
            raise BadInput(
                f"engine.into needs a payload that is an object, to put {self._into!r} in"
            )
        if self._counts_attempts:
            envelope = self._made.get((envelope, attempt)) or self._remember(
                (envelope, attempt),
                structs.replace(envelope, metadata={**envelope.metadata, "attempt": attempt}),
            )
        payload = message.payload if self.is_careful else copy_json(message.payload)
        return Message(payload, envelope, message.index)

    def forward(self, envelope: Envelope, port: str = DEFAULT_PORT) -> Envelope:
        """The envelope of a message that leaves with nothing but its payload changed."""
        key = (envelope, port)
        return self._made.get(key) or self._remember(key, self._readdress(envelope, port, 0))

    def forward_all(self, columns: Columns) -> list[Envelope]:
        distinct = columns.distinct_envelopes()
        if len(distinct) == 1:
            return [self.forward(distinct[0])] * len(columns.envelopes)
        onward = {envelope: self._readdress(envelope, DEFAULT_PORT, 0) for envelope in distinct}
        return [onward[envelope] for envelope in columns.envelopes]

    def transformed(self, message: Message, result: Json, copy: int = 0) -> Message:
        """What a plugin returned for `message`, under the same id."""
        if not isinstance(result, Output):
            payload = (
                message.payload if result is KEEP else self._placed(message, self.clean(result))
            )
            return Message(payload, self.forward(message.envelope), message.index)
        output, payload = result, result.payload
        if output.metadata is None and output.failure is None and not copy:
            envelope = self.forward(message.envelope, self._port(output))
        else:
            envelope = self._readdress(message.envelope, self._port(output), copy)
            envelope.metadata = self._metadata(envelope, output.metadata, output.replace_metadata)
            if (failure := output.failure) is not None:
                detail = failure.detail and self.mask(failure.detail)
                envelope.failure = Failure(failure.node, self.mask(failure.reason), detail)
        payload = message.payload if payload is KEEP else self._placed(message, self.clean(payload))
        return Message(payload, envelope, message.index)

    def new_messages(self, parent: Message, many: Many) -> Columns:
        """New messages, which are all that the call for `parent` gives."""
        return self._columns_of(parent, self._envelope_of(parent, many), list(many.payloads), 0)

    def _envelope_of(self, parent: Message, many: Many) -> Envelope:
        envelope = self._readdress(self._child_envelope(parent), self._port(many), 0)
        envelope.metadata = self._metadata(envelope, many.metadata, replace=False)
        envelope.sequence_size = many.sequence_size
        return envelope

    def _columns_of(
        self, parent: Message, envelope: Envelope, payloads: list[Json], first: int
    ) -> Columns:
        payloads = self.clean(payloads)
        if self._into is not None:
            payloads = [self._placed(parent, payload) for payload in payloads]
        return Columns(payloads, [envelope] * len(payloads), [*range(first, first + len(payloads))])

    def pieces(
        self, parent: Message, results: Iterable[Json], made: int
    ) -> Iterator[tuple[Columns, Json]]:
        """What a generator yielded after `made` messages, in batches, each with any cursor."""
        for many in _gathered(results):
            if isinstance(many, Many):
                size, envelope = len(many.payloads), self._envelope_of(parent, many)
                for start in range(0, size or 1, BATCH_SIZE):
                    some = list(many.payloads[start : start + BATCH_SIZE])
                    cursor = (
                        self.mask_all(copy_json(many.cursor))
                        if start + BATCH_SIZE >= size
                        else None
                    )
                    yield self._columns_of(parent, envelope, some, made + start), cursor
                made += size
            else:
                source = parent
                if many.payload is not KEEP:
                    source = Message(parent.payload, self._child_envelope(parent), made)
                made += 1
                yield Columns.of([self.transformed(source, many, copy=made)]), None

    def conceal(self, value: str) -> None:
        self._secrets.remember(value)
        if len(value) >= _SHORTEST_SHARED_SECRET:
            self._runs_secrets.remember(value)

    def clean(self, value: Json) -> Json:
        """A value from the plugin, fit to store and to share."""
        if not self.is_careful:
            value = copy_json(value)
        return self.mask_all(value)

    def mask_all(self, value: Json) -> Json:
        return self._secrets.mask(value)

    def mask_strictly(self, value: Json) -> Json:
        """Of other nodes' secrets too, as logs and errors are."""
        return self._runs_secrets.mask(self._secrets.mask(value))

    def mask(self, text: str) -> str:
        return self._runs_secrets.mask_text(self._secrets.mask_text(text))

    def _port(self, output: Output | Many) -> str:
        """A port that is neither declared nor wired is a typo, and its messages would vanish."""
        port, declared = output.port, self._vertex.plugin.ports
        if not isinstance(port, str):
            raise BadInput(f"A port's name is text, not {port!r}")
        if declared is None or port in declared or port == DEFAULT_PORT:
            return port
        if any(link.carries(port) for link in self._vertex.outbound):
            return port
        raise BadInput(
            f"The node has no port {quoted(port)}; its type declares {', '.join(declared)}"
        )

    def _placed(self, message: Message, result: Json) -> Json:
        return result if self._into is None else {**message.payload, self._into: result}

    def _child_envelope(self, parent: Message) -> Envelope:
        return structs.replace(
            parent.envelope,
            seed=self.call_key(parent),
            timestamp=now(),
            correlation_id=parent.id if parent.envelope.history else None,
            sequence_size=None,
        )

    def _metadata(self, envelope: Envelope, added: JsonObject | None, replace: bool) -> JsonObject:
        if added is None:
            return envelope.metadata
        cleaned: JsonObject = self.clean(added)
        return cleaned if replace else {**envelope.metadata, **cleaned}

    def _readdress(self, envelope: Envelope, port: str, copy: int) -> Envelope:
        # The runs of a workflow take the same paths, but a port's name may come from a message.
        hashed = _cached_digest if port == DEFAULT_PORT else digest
        return structs.replace(
            envelope,
            port=port,
            history=(*envelope.history[1 - HISTORY_LIMIT :], self._vertex.id),
            path=hashed(f"{envelope.path}/{self._vertex.id}/{copy}/{port}"),
        )

    def _remember(self, key: tuple[Envelope, str | int], envelope: Envelope) -> Envelope:
        if len(self._made) >= _ENVELOPES_CACHED:
            self._made.clear()
        self._made[key] = envelope
        return envelope


def _gathered(results: Iterable[Json]) -> Iterator[Many | Output]:
    """Bare payloads that follow one another become one `Many`, and so share an envelope."""
    bare: list[Json] = []
    for result in results:
        if result is KEEP or isinstance(result, Many | Output):
            if bare:
                yield Many(bare)
                bare = []
            yield _PLAIN if result is KEEP else result
        elif result is not DROP:
            bare.append(result)
    if bare:
        yield Many(bare)
