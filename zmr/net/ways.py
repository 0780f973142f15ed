"""The way from this node to one peer's inbox: directly if that works, and else through the relay.

All of the peer's addresses are dialled at once. If none has taken a TCP connection after a head
start, the broker is asked for a stream through the relay as well. The first to finish its handshake
is used, and the others are closed. So a busy machine isn't taken for one that is out of reach.
"""

import math
from collections.abc import Callable, Iterable

import zmq

from zmr.net import sockets
from zmr.net.dials import Dial
from zmr.net.keys import Keys
from zmr.net.loop import Loop
from zmr.protocol import limits
from zmr.protocol.model import Address, NodeId

_MOST_ADDRESSES = 2 * limits.OTHER_HOSTS


class Way:
    def __init__(
        self,
        loop: Loop,
        keys: Keys,
        peer: NodeId,
        *,
        source: str,
        ask_for_relay: Callable[[], None],
    ) -> None:
        # Its owner keeps these up to date.
        self.distance = 0.0  # the two ends' round trips to the broker, together
        self.others_need_relay = False  # to reach this peer, as the broker knows
        self.has_needed_relay = False

        self.chosen: Dial | None = None
        self.chosen_at = 0.0
        self.is_relayed = False
        self._loop = loop
        self._keys = keys
        self._peer = peer
        self._source = source
        self._ask_for_relay = ask_for_relay
        self._began = loop.now
        self._direct: dict[Address, Dial] = {}
        self._by_relay: Dial | None = None
        self._asked_at = -math.inf

    def try_directly(self, addresses: Iterable[Address]) -> None:
        for address in addresses:
            if self.chosen or len(self._direct) >= _MOST_ADDRESSES:
                return
            if address not in self._direct:
                self._direct[address] = self._new_dial()
                self._direct[address].directly(address, source=self._source)

    def try_relay(self, relay: Address, ticket: str) -> None:
        if not self.chosen and not self._by_relay:
            self._by_relay = self._new_dial()
            self._by_relay.by_relay(relay, ticket, source=self._source)

    def has_failed(self) -> bool:
        if self.chosen:
            self.chosen.look()
            return self.chosen.is_dropped
        patience = limits.UNREACHABLE / 2 + 2 * limits.leeway(self.distance)
        return self._loop.now - self._began > patience

    def search(self) -> None:
        """Call on every turn of the loop, until a dial is chosen."""
        for dial in self._dials():
            if dial.is_ready and not dial.is_dropped:
                self._choose(dial)
                return
        if self._by_relay and self._by_relay.is_dropped:
            self._by_relay.close()
            self._by_relay = None
        if self._by_relay or sockets.is_local(self._source):
            return
        answer_overdue_at = self._asked_at + limits.HEARTBEAT + 3 * self.distance
        due = max(self._began + self._head_start(), answer_overdue_at)
        if self._loop.now >= due:
            self._asked_at = self._loop.now
            self._ask_for_relay()
        else:
            self._loop.wake_at(due)

    def close(self) -> None:
        for dial in [self.chosen] if self.chosen else self._dials():
            dial.close()

    def _head_start(self) -> float:
        if self.has_needed_relay:
            return limits.DIRECT_UNLIKELY
        direct = self._direct.values()
        if any(dial.round_trip is not None and not dial.is_dropped for dial in direct):
            return limits.UNREACHABLE / 3 + limits.leeway(self.distance)  # Its handshake is slow.
        if self.others_need_relay:
            return limits.DIRECT_UNLIKELY
        return limits.DIRECT_FIRST + self.distance

    def _new_dial(self) -> Dial:
        socket = sockets.client(self._loop, zmq.PUSH, self._keys, limits.KB, to=self._peer)
        return Dial(self._loop, socket)

    def _dials(self) -> list[Dial]:
        return [*self._direct.values(), *filter(None, [self._by_relay])]

    def _choose(self, chosen: Dial) -> None:
        for dial in self._dials():
            if dial is not chosen:
                dial.close()
        chosen.stop_watching()
        self.chosen = chosen
        self.chosen_at = self._loop.now
        self.is_relayed = chosen is self._by_relay
