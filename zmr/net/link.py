"""A node's DEALER sockets to the broker. `BrokerSearch` decides where to look for one."""

from collections.abc import Callable, Iterable
from functools import partial

import zmq

from zmr.core.failover import BrokerSearch, Dial, HangUp, SendPing
from zmr.net import sockets
from zmr.net.loop import Loop, Socket
from zmr.net.sockets import Identity
from zmr.protocol import limits
from zmr.protocol.messages import FromBroker, Ping, ToBroker, Welcome
from zmr.protocol.model import Address

_LAST_WORDS = 200  # milliseconds for which a closing socket goes on sending


class Link:
    def __init__(
        self,
        loop: Loop,
        identity: Identity,
        *,
        broker: str,
        leads: Callable[[], Iterable[Address]],
        deliver: Callable[[FromBroker], None],
        inbox: Address,
    ) -> None:
        """`broker` is its public key, and `leads` gives the addresses where it may be."""
        self.search = BrokerSearch(leads)
        self.ping = Ping()
        self._loop = loop
        self._identity = identity
        self._broker = broker
        self._deliver = deliver
        self._inbox = inbox
        self._receiver = sockets.Receiver[FromBroker](FromBroker)
        self._sockets: list[Socket] = []  # the one in use, and the last, which may only be slow
        self._on_trial: dict[Address, Socket] = {}
        self._outbox: list[ToBroker] = []

    @property
    def address(self) -> Address | None:
        return self.search.address

    @property
    def silent(self) -> bool:
        return self.search.is_silent(self._loop.now)

    def seen_from_here(self, address: Address) -> Address:
        """The broker knows a node on its own machine by a loopback address."""
        if self.address and _is_loopback(address) and not _is_loopback(self.address):
            return Address(self.address.host, address.port)
        return address

    def send(self, message: ToBroker) -> None:
        self._outbox.append(message)

    def flush(self) -> None:
        if self._outbox and self._sockets:
            self._send(self._sockets[0], self._outbox)
            self._outbox.clear()
        del self._outbox[:-1]  # Until there is a socket, only the latest is worth keeping.
        for command in self.search.step(self._loop.now):
            match command:
                case Dial(address):
                    self._dial(address)
                case SendPing(address):
                    self._send(self._on_trial[address], [self.ping])
                case HangUp():
                    self._hang_up()

    def close(self) -> None:
        self.flush()
        if self._sockets and not self.silent:
            socket = self._sockets.pop(0)
            self._loop.unwatch(socket)
            socket.close(linger=_LAST_WORDS)
        self._close(self._sockets)
        self._hang_up()

    def _send(self, socket: Socket, messages: Iterable[ToBroker]) -> None:
        sockets.send(socket, self._identity.suffix, self._inbox.port, messages)

    def _dial(self, address: Address) -> None:
        socket = self._on_trial[address] = sockets.dial(
            self._loop,
            zmq.DEALER,
            keys=self._identity.keys,
            largest=limits.MAX_MESSAGE,
            address=address,
            key=self._broker,
            source=self._inbox.host,
        )
        self._loop.watch(socket, partial(self._receive, socket, address))

    def _receive(self, socket: Socket, address: Address) -> None:
        for letter in self._receiver.drain(socket):
            was_on_trial = self._on_trial.get(address) is socket
            self.search.hear(self._loop.now, on_trial=address if was_on_trial else None)
            if was_on_trial:
                self._sockets.insert(0, self._on_trial.pop(address))
                self._hang_up()
                self._close(self._sockets[2:])
                del self._sockets[2:]
            for message in letter.messages:
                if isinstance(message, Welcome):
                    self.search.standbys = list(map(self.seen_from_here, message.standbys))
                self._deliver(message)

    def _hang_up(self) -> None:
        self._close(self._on_trial.values())
        self._on_trial.clear()

    def _close(self, unwanted: Iterable[Socket]) -> None:
        for socket in unwanted:
            self._loop.unwatch(socket)
            socket.close()


def _is_loopback(address: Address) -> bool:
    return address.host.startswith("127.")
