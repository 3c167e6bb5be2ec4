"""`context.state`: the object that a plugin changes, and the copy of it that is saved."""

from collections.abc import Mapping

from msgspec import Raw, Struct

from yukta.engine.journal import NO_PLUGIN_STATE, NodeState
from yukta.model import BadInput, JsonObject, copy_json, decode_json, encode_json

from ._messages import MessageFactory

_LARGEST = 200 * 2**20  # Of a whole run, whose last states must fit one line of the journal.
_SMALL = 64 * 2**10


class PluginState(Struct, eq=False):
    value: JsonObject
    _node: NodeState
    _all_nodes: Mapping[str, NodeState]

    @classmethod
    def of(cls, node: NodeState, all_nodes: Mapping[str, NodeState]) -> "PluginState":
        saved = node.plugin_state
        return cls({} if saved is NO_PLUGIN_STATE else decode_json(saved), node, all_nodes)

    @property
    def is_in_use(self) -> bool:
        return bool(self.value) or self._node.plugin_state is not NO_PLUGIN_STATE

    def snapshot(self, factory: MessageFactory) -> None:
        """Take it as it is now, between two messages, for the node's next save."""
        try:
            encoded = encode_json(factory.mask_all(self.value))
            if not factory.is_careful and b"null" in encoded:
                copy_json(self.value)  # Refuses NaN, which would come back as null.
        except (TypeError, ValueError, RecursionError) as error:
            raise BadInput(f"context.state must hold only JSON: {error}") from error
        if len(encoded) > _SMALL:
            total = sum(len(node.plugin_state) for node in self._all_nodes.values())
            if total - len(self._node.plugin_state) + len(encoded) > _LARGEST:
                raise BadInput(
                    f"context.state may hold {_LARGEST >> 20} MB, over all the nodes of a run"
                )
        self._node.plugin_state = Raw(encoded)

    def rewind(self) -> None:
        """Undo what a failed attempt did to it."""
        if self.is_in_use:
            self.value = decode_json(self._node.plugin_state)
