"""A node's DEALER socket to the broker. When the broker is silent, try every known address."""

from collections.abc import Callable, Iterable
from functools import partial

import zmq

from zmr.net import sockets
from zmr.net.loop import Loop, Socket
from zmr.net.sockets import Identity
from zmr.protocol import limits
from zmr.protocol.messages import FromBroker, Ping, ToBroker, Welcome
from zmr.protocol.model import Address


class Link:
    def __init__(
        self,
        loop: Loop,
        identity: Identity,
        broker: str,
        leads: Callable[[], Iterable[Address]],
        deliver: Callable[[FromBroker], None],
        inbox: Address,
    ) -> None:
        """`broker` is its public key, and `leads` gives the addresses where it may be."""
        self.address: Address | None = None  # where the broker last answered
        self.heard = -limits.SEARCH
        self.ping = Ping()
        self.standbys: list[Address] = []
        self._loop = loop
        self._identity = identity
        self._broker = broker
        self._leads = leads
        self._deliver = deliver
        self._inbox = inbox
        self._receiver = sockets.Receiver[FromBroker](FromBroker)
        self._sockets: list[Socket] = []  # the one in use, and the last: it may only be slow
        self._probes: dict[Address, Socket] = {}
        self._probed = self._pinged = 0.0
        self._outbox: list[ToBroker] = []

    @property
    def silent(self) -> bool:
        return self._loop.now - self.heard >= limits.SEARCH

    def seen_from_here(self, address: Address) -> Address:
        """The broker knows a node on its own machine by a loopback address."""
        if self.address and address.host.startswith("127.") and self.address.host[:4] != "127.":
            return Address(self.address.host, address.port)
        return address

    def tell(self, message: ToBroker) -> None:
        self._outbox.append(message)

    def flush(self) -> None:
        if self._outbox and self._sockets:
            self._send(self._sockets[0], self._outbox)
            self._outbox.clear()
        del self._outbox[:-1]
        if self.silent:
            self._search(self._loop.now)
        elif self._probes:
            self._close_probes()

    def close(self) -> None:
        """Give the last words a moment to leave."""
        self.flush()
        if self._sockets and not self.silent:
            self._loop.unwatch(socket := self._sockets.pop(0))
            socket.close(linger=200)
        self._close(self._sockets)
        self._close_probes()

    def _send(self, socket: Socket, messages: Iterable[ToBroker]) -> None:
        sockets.send(socket, self._identity.suffix, self._inbox.port, messages)

    def _search(self, now: float) -> None:
        # A socket that was refused never reconnects, and one that is half open never finds out.
        if now - self._probed > 2 * limits.SEARCH:
            self._close_probes()
            self._probed = now
        known = [self.address, *self.standbys] if self.address else []
        for address in [*known, *self._leads()]:
            if address not in self._probes:
                self._probes[address] = probe = sockets.dial(
                    self._loop,
                    zmq.DEALER,
                    self._identity.keys,
                    limits.MAX_MESSAGE,
                    address,
                    self._broker,
                    self._inbox.host,
                )
                self._loop.watch(probe, partial(self._receive, probe, address))
                self._send(probe, [self.ping])
        if now - self._pinged >= limits.TICK / 2:
            self._pinged = now
            for probe in self._probes.values():
                self._send(probe, [self.ping])

    def _receive(self, socket: Socket, address: Address) -> None:
        for letter in self._receiver.drain(socket):
            self.heard = self._loop.now
            if self._probes.get(address) is socket:
                self.address = address
                self._sockets.insert(0, self._probes.pop(address))
                self._close_probes()
                self._close(self._sockets[2:])
                del self._sockets[2:]
            for message in letter.messages:
                if isinstance(message, Welcome):
                    self.standbys = list(map(self.seen_from_here, message.standbys))
                self._deliver(message)

    def _close_probes(self) -> None:
        self._close(self._probes.values())
        self._probes.clear()

    def _close(self, unwanted: Iterable[Socket]) -> None:
        for socket in unwanted:
            self._loop.unwatch(socket)
            socket.close()
