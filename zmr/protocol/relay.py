"""What a broker tells its relay."""

from zmr.protocol.model import NodeId, Wire


class Pairing(Wire, tag=True, kw_only=True):
    """Join the two connections that show these tickets. Each ticket works once."""

    tickets: tuple[str, str]
    nodes: tuple[NodeId, NodeId]


class Removal(Wire, tag=True):
    """End this node's streams, and refuse the tickets that it has."""

    node: NodeId


ToRelay = Pairing | Removal
