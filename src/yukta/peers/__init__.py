"""How the servers that share a store reach each other."""

from ._channel import Channel, PeerLost
from ._network import Network, NotReached, open_network
from ._peers import Peers

__all__ = ["Channel", "Network", "NotReached", "PeerLost", "Peers", "open_network"]
