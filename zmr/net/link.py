"""A node's DEALER sockets to the broker. Its `Uplink` decides where they go, and what is sent."""

from collections.abc import Callable
from functools import partial

import zmq

from zmr import log
from zmr.core import uplink
from zmr.core.channel import Malformed
from zmr.core.uplink import Connection, HangUp, SendFrame, Uplink
from zmr.net import sockets
from zmr.net.dials import Dial
from zmr.net.loop import Loop
from zmr.net.sockets import Identity
from zmr.protocol import limits
from zmr.protocol.messages import FromBroker
from zmr.protocol.model import Address

_LAST_WORDS = 200  # milliseconds for which a closing socket goes on sending


class Link:
    def __init__(
        self,
        loop: Loop,
        identity: Identity,
        core: Uplink,
        *,
        broker: str,
        deliver: Callable[[FromBroker], None],
        inbox: Address,
    ) -> None:
        """`broker` is its public key."""
        self._loop = loop
        self._identity = identity
        self._core = core
        self._broker = broker
        self._deliver = deliver
        self._inbox = inbox
        self._receiver = sockets.Receiver[FromBroker](FromBroker)
        self._dials: dict[Connection, Dial] = {}

    def flush(self) -> None:
        for command in self._core.step(self._loop.now):
            match command:
                case SendFrame(connection, envelope):
                    envelope.suffix = self._identity.suffix
                    envelope.port = self._inbox.port
                    sockets.send(self._dials[connection].socket, envelope)
                case uplink.Dial(connection, keep_trying):
                    self._dial(connection, keep_trying=keep_trying)
                case HangUp(connection):
                    self._dials.pop(connection).close()

    def close(self) -> None:
        self.flush()
        is_heard = not self._core.is_silent(self._loop.now)
        for connection, dial in self._dials.items():
            dial.close(
                linger=_LAST_WORDS if is_heard and connection is self._core.connection else 0
            )
        self._dials.clear()

    def _dial(self, connection: Connection, *, keep_trying: bool) -> None:
        keys = self._identity.keys
        socket = sockets.client(self._loop, zmq.DEALER, keys, limits.MAX_MESSAGE, to=self._broker)
        dial = self._dials[connection] = Dial(self._loop, socket, partial(self._follow, connection))
        dial.directly(connection.address, source=self._inbox.host, keep_trying=keep_trying)
        self._loop.watch(socket, partial(self._receive, connection))

    def _follow(self, connection: Connection) -> None:
        dial = self._dials[connection]
        if dial.is_dropped:
            self._receive(connection)  # It may have said why.
            self._core.note_drop(connection, self._loop.now)
        elif dial.round_trip:
            connection.round_trip = min(dial.round_trip, limits.LONGEST_ROUND_TRIP)

    def _receive(self, connection: Connection) -> None:
        for letter in self._receiver.drain(self._dials[connection].socket):
            try:
                messages = self._core.receive(connection, letter.envelope, self._loop.now)
            except Malformed as error:
                log.write("warning", "refused", reason=f"malformed: {error}")
                continue
            for message in messages:
                self._deliver(message)
