"""Tell a node that a peer is dialling it, and ticket the two for the relay if they need it."""

from itertools import count

from zmr.core.broker.members import Membership
from zmr.core.broker.outbox import Outbox
from zmr.core.nodes import Node
from zmr.protocol import tickets
from zmr.protocol.messages import Call, Called, Role
from zmr.protocol.model import NodeId
from zmr.protocol.relay import Pairing

_REMEMBERED = 600.0  # seconds for which the status says that a node has needed the relay


class Calls:
    def __init__(self, members: Membership, outbox: Outbox, *, secret: str, epoch: int) -> None:
        self.relay_port = 0  # A local cluster has no relay.
        self._members = members
        self._outbox = outbox
        self._secret = secret
        self._streams = count(epoch << 32)
        self._relayed: dict[NodeId, tuple[int, float]] = {}  # by worker: its session, and when

    def hear(self, caller: Node, call: Call, now: float) -> None:
        """The caller will ask again, if its peer is away."""
        peer = self._members.nodes.get(call.peer)
        if peer is None or not peer.session_open or peer.role is Role.STANDBY:
            return
        to_peer = Called(peer=caller.peer, is_mine=False, dial_back=call.dial_back)
        if call.by_relay and self.relay_port:
            stream = str(next(self._streams))
            to_caller = Called(peer=peer.peer, is_mine=True)
            for end, called in [("sender", to_caller), ("receiver", to_peer)]:
                called.ticket = tickets.for_relay(self._secret, stream=stream, end=end)
                called.relay_port = self.relay_port
            pairing = Pairing(
                tickets=(to_caller.ticket, to_peer.ticket), nodes=(caller.id, peer.id)
            )
            self._outbox.tell_relay(pairing)
            self._outbox.send(caller.id, to_caller)
            # Where the caller is behind NAT or a firewall of its own, that may be the cause.
            if peer.role is Role.WORKER and not caller.behind_nat:
                self._relayed[peer.id] = peer.session, now
        self._outbox.send(peer.id, to_peer)

    def needs_relay(self, node: Node, now: float) -> bool:
        session, when = self._relayed.get(node.id, (None, 0))
        return node.behind_nat or (session == node.session and now - when < _REMEMBERED)
