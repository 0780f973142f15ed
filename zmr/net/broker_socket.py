"""The broker's ROUTER socket: hear every node by its key, and answer it where it last spoke."""

import sys
from collections import defaultdict
from collections.abc import Callable

import zmq

from zmr import log
from zmr.core import failover
from zmr.net import sockets
from zmr.net.keys import Keys
from zmr.net.loop import Loop
from zmr.protocol import limits
from zmr.protocol.messages import FromBroker, Ping, ToBroker
from zmr.protocol.model import Address, NodeId

_ROUTE_KEPT = 10.0  # seconds after its last message, at the least
_WARN_EVERY = 5.0


class BrokerSocket:
    def __init__(
        self,
        loop: Loop,
        keys: Keys,
        address: Address,
        deliver: Callable[[NodeId, Address, ToBroker], None],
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
        self._routes: dict[NodeId, bytes] = {}
        self._owners: dict[bytes, tuple[NodeId, float]] = {}
        self._outbox: defaultdict[NodeId, list[FromBroker]] = defaultdict(list)
        self._pruned = 0.0
        self._events = self._socket.get_monitor_socket(
            zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL, f"inproc://{id(self)}"
        )
        self._warned = -_WARN_EVERY
        loop.watch(self._socket, self._receive)
        loop.watch(self._events, self._log_event)

    def send(self, node: NodeId, message: FromBroker) -> None:
        self._outbox[node].append(message)

    def flush(self) -> None:
        for node, messages in self._outbox.items():
            if route := self._routes.get(node):
                for message in messages:  # one at a time, since several large ones may not fit
                    sockets.send(self._socket, suffix="", port=0, messages=[message], route=route)
        self._outbox.clear()
        if (now := self._loop.now) - self._pruned > _ROUTE_KEPT:
            self._owners = {r: seen for r, seen in self._owners.items() if seen[1] >= self._pruned}
            self._routes = {n: route for n, route in self._routes.items() if route in self._owners}
            self._pruned = now

    def close(self) -> None:
        self._socket.disable_monitor()
        for socket in (self._socket, self._events):
            self._loop.unwatch(socket)
            socket.close()

    def _log_event(self) -> None:
        """ZeroMQ refuses these itself, and doesn't say whose they were."""
        event = int.from_bytes(self._events.recv_multipart()[0][:2], sys.byteorder)
        if event == zmq.EVENT_DISCONNECTED:
            if self._loop.now - self._warned > limits.TICK:
                log.write("info", "connection closed", by="its peer, or an oversized message")
        else:
            if self._loop.now - self._warned > _WARN_EVERY:
                log.write("warning", "refused", reason="no key, or another fleet's token")
            self._warned = self._loop.now

    def _receive(self) -> None:
        for sender, address, messages, route in self._receiver.drain(self._socket):
            # Any key may claim any routing id, so an id stays with the first to use it.
            if self._owners.get(route, (sender,))[0] != sender:
                log.write("warning", "refused", reason="another's routing id", address=address.host)
                continue
            self._owners[route] = sender, self._loop.now
            for message in messages:
                if isinstance(message, Ping):
                    if failover.answers(message, rank=self.rank):
                        sockets.send(
                            self._socket, suffix="", port=0, messages=[message], route=route
                        )
                else:
                    self._routes[sender] = route
                    self._deliver(sender, address, message)
