"""Tell a node that a peer is dialling it, and ticket the two for the relay if they need it."""

from itertools import count

from zmr.core.broker.members import Membership
from zmr.core.broker.outbox import Outbox
from zmr.core.nodes import Node
from zmr.protocol import tickets
from zmr.protocol.messages import Call, Called, Role
from zmr.protocol.relay import Pairing


class Calls:
    def __init__(self, members: Membership, outbox: Outbox, *, secret: str, epoch: int) -> None:
        self.relay_port = 0  # A local cluster has no relay.
        self._members = members
        self._outbox = outbox
        self._secret = secret
        self._streams = count(epoch << 32)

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
            self._members.note_relayed(peer, now)
        self._outbox.send(peer.id, to_peer)
