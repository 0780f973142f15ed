"""The broker's ROUTER socket: hear every node by its key, and answer it where it last spoke."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import zmq
from msgspec import Raw, msgpack

from zmr import log
from zmr.core import failover
from zmr.core.channel import Channel, Malformed
from zmr.core.nodes import Origin
from zmr.net import sockets
from zmr.net.keys import Keys
from zmr.net.loop import Loop
from zmr.protocol import limits
from zmr.protocol.envelope import UNREADABLE, Opening
from zmr.protocol.messages import FromBroker, Ping, ToBroker, Unknown
from zmr.protocol.model import Address, NodeId

_ROUTE_KEPT = 3 * limits.REST  # seconds after its last message, at the least
_WARN_EVERY = 5.0


class _Caller(NamedTuple):
    """One connection."""

    node: NodeId
    route: bytes
    channel: Channel[ToBroker]


class BrokerSocket:
    def __init__(
        self,
        loop: Loop,
        keys: Keys,
        address: Address,
        deliver: Callable[[Origin, ToBroker], None],
    ) -> None:
        self.rank = ""
        self._loop = loop
        self._deliver = deliver
        self._socket, self.port = sockets.listen(
            loop,
            kind=zmq.ROUTER,
            keys=keys,
            largest=limits.MAX_MESSAGE,
            host=address.host,
            ports=[address.port],
        )
        self._receiver = sockets.Receiver[ToBroker](ToBroker, address.host, routed=True)
        self._paged = not sockets.is_local(address.host)
        self._callers: dict[bytes, _Caller] = {}  # by route
        self._latest: dict[NodeId, _Caller] = {}
        self._to_flush: dict[bytes, _Caller] = {}
        self._pruned = 0.0
        self._events = self._socket.get_monitor_socket(
            zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL, f"inproc://{id(self)}"
        )
        self._warned = -_WARN_EVERY
        loop.watch(self._socket, self._receive)
        loop.watch(self._events, self._log_event)

    def send(self, node: NodeId, message: FromBroker) -> None:
        if caller := self._latest.get(node):
            caller.channel.send(message)
            self._to_flush[caller.route] = caller

    def flush(self) -> None:
        now = self._loop.now
        for route, caller in self._to_flush.items():
            for envelope in caller.channel.flush(now):
                sockets.send(self._socket, envelope, route)
        self._to_flush.clear()
        if now - self._pruned > _ROUTE_KEPT:
            heard = [
                each for each in self._callers.values() if each.channel.heard_at > self._pruned
            ]
            self._callers = {caller.route: caller for caller in heard}
            self._latest = {
                n: each for n, each in self._latest.items() if each.route in self._callers
            }
            self._pruned = now

    def close(self) -> None:
        self._socket.disable_monitor()
        for socket in (self._socket, self._events):
            self._loop.unwatch(socket)
            socket.close()

    def _log_event(self) -> None:
        """ZeroMQ refuses these itself, and doesn't say whose they were."""
        event = sockets.next_event(self._events)
        if event == zmq.EVENT_DISCONNECTED:
            if self._loop.now - self._warned > limits.TICK:
                log.write("info", "connection closed", by="its peer, or an oversized message")
        else:
            if self._loop.now - self._warned > _WARN_EVERY:
                log.write("warning", "refused", reason="no key, or another fleet's token")
            self._warned = self._loop.now

    def _receive(self) -> None:
        now = self._loop.now
        for sender, address, envelope, route, strays in self._receiver.drain(self._socket):
            if (caller := self._callers.get(route)) is None:
                channel = Channel[ToBroker](ToBroker, paged=self._paged)
                caller = self._callers[route] = _Caller(sender, route, channel)
            # Any key may claim any routing id, so an id stays with the first to use it.
            if caller.node != sender:
                log.write("warning", "refused", reason="another's routing id", address=address.host)
                continue
            try:
                messages = caller.channel.receive(envelope, now)
            except Malformed as error:
                log.write("warning", "refused", reason=f"malformed: {error}", address=address.host)
                continue
            if failover.keeps_quiet(messages, rank=self.rank):
                continue
            self._to_flush[route] = caller
            if self._latest.get(sender) is not caller:
                _ask_for_hello(caller, strays)
            for message in messages:
                if isinstance(message, Ping):
                    caller.channel.send(message)
                else:
                    self._latest[sender] = caller
                    self._deliver(Origin(sender, address, caller.channel), message)


def _ask_for_hello(caller: _Caller, strays: list[Raw]) -> None:
    """It may be of another release, and in session with the broker from before an upgrade."""
    for stray in strays:
        with suppress(*UNREADABLE):
            caller.channel.send(Unknown(msgpack.decode(stray, type=Opening).session))
