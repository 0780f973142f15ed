"""A socket that connects out, directly or through the relay, and how far it has got."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count

import zmq

from zmr.net import sockets
from zmr.net.loop import Loop, Socket
from zmr.protocol.model import Address

_EVENTS = (
    zmq.EVENT_CONNECT_DELAYED
    | zmq.EVENT_CONNECTED
    | zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_DISCONNECTED
)
_WAITING = int(zmq.EVENTS)
_READABLE = int(zmq.POLLIN)
_numbers = count()


class Dial:
    def __init__(
        self, loop: Loop, socket: Socket, then: Callable[[], object] = lambda: None
    ) -> None:
        """`then` is called when anything below changes."""
        self.socket = socket
        self.round_trip: float | None = None  # that TCP took to connect, once it has
        self.is_ready = False  # Each end has proved its key.
        self.is_dropped = False
        self._loop = loop
        self._then = then
        self._tried_at = loop.now
        self._events = socket.get_monitor_socket(_EVENTS, f"inproc://dial-{next(_numbers)}")
        loop.watch(self._events, self.look)

    def directly(self, address: Address, *, source: str, keep_trying: bool = True) -> None:
        """The host must be no name, since looking one up would stall every other socket."""
        self.socket.ipv6 = ":" in address.host
        self.socket.reconnect_ivl = 10 if keep_trying else -1
        if not sockets.is_local(address.host):  # A local cluster is dialled while it is starting.
            self.socket.reconnect_ivl_max = 250
        self._connect(sockets.url(address).replace("://", f"://{_from(source)}"))

    def by_relay(self, relay: Address, ticket: str, *, source: str) -> None:
        """ZeroMQ's SOCKS client passes the ticket on as if it were a host's name."""
        self.socket.ipv6 = ":" in relay.host
        self.socket.reconnect_ivl = -1  # A ticket works once.
        self.socket.socks_proxy = f"{_from(source)}{relay}".encode()
        self._connect(f"tcp://{ticket}:1")

    def _connect(self, url: str) -> None:
        with suppress(zmq.ZMQError):  # A senseless address is like one that never answers.
            self.socket.connect(url)

    def look(self) -> None:
        while int(self._events.get(_WAITING)) & _READABLE:
            event = sockets.next_event(self._events)
            if event == zmq.EVENT_CONNECT_DELAYED:
                self._tried_at = self._loop.now
            elif event == zmq.EVENT_CONNECTED:
                self.round_trip = self._loop.now - self._tried_at
            elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.is_ready = True
            else:
                self.is_dropped = True
        self._then()

    def stop_watching(self) -> None:
        """Each watched socket slows the loop's every turn. Its owner must `look` from now on."""
        self._loop.unwatch(self._events)

    def close(self, *, linger: int = 0) -> None:
        self.socket.disable_monitor()  # ZeroMQ would block for ever on an event with no reader.
        self._loop.unwatch(self._events)
        self._loop.unwatch(self.socket)
        self._events.close()
        self.socket.close(linger)


def _from(source: str) -> str:
    return "" if source == sockets.ANY or sockets.is_local(source) else f"{Address(source, 0)};"
