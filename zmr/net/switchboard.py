"""The broker's ROUTER socket: hear every node by its key, and answer it where it last spoke."""

from collections import defaultdict
from collections.abc import Callable

import zmq

from zmr import log
from zmr.net import sockets
from zmr.net.keys import Keys
from zmr.net.loop import Loop
from zmr.protocol import limits
from zmr.protocol.messages import FromBroker, Ping, ToBroker
from zmr.protocol.work import Address, NodeId


class Switchboard:
    def __init__(
        self,
        loop: Loop,
        keys: Keys,
        address: Address,
        deliver: Callable[[NodeId, Address, ToBroker], None],
    ) -> None:
        self.serving = True  # a standby listens, but answers nobody
        self._loop = loop
        self._deliver = deliver
        self._socket, self.port = sockets.listen(
            loop, zmq.ROUTER, keys, limits.MAX_MESSAGE, address.host, [address.port]
        )
        self._receiver = sockets.Receiver[ToBroker](ToBroker, address.host, routed=True)
        self._routes: dict[NodeId, bytes] = {}
        self._owners: dict[bytes, tuple[NodeId, float]] = {}
        self._outbox: defaultdict[NodeId, list[FromBroker]] = defaultdict(list)
        self._pruned = 0.0
        loop.watch(self._socket, self._receive)

    def answer(self, node: NodeId, message: FromBroker) -> None:
        self._outbox[node].append(message)

    def flush(self) -> None:
        for node, messages in self._outbox.items():
            if route := self._routes.get(node):
                sockets.send(self._socket, "", 0, messages, route)
        self._outbox.clear()
        if (now := self._loop.now) - self._pruned > limits.LOST:
            self._owners = {r: seen for r, seen in self._owners.items() if seen[1] >= self._pruned}
            self._routes = {n: route for n, route in self._routes.items() if route in self._owners}
            self._pruned = now

    def _receive(self) -> None:
        for sender, address, messages, route in self._receiver.drain(self._socket):
            # Any key may claim any routing id, so an id stays with the first to use it.
            if self._owners.get(route, (sender,))[0] != sender:
                log.write("warning", "refused", reason="another's routing id", address=address.host)
                continue
            self._owners[route] = sender, self._loop.now
            for message in messages if self.serving else ():
                if isinstance(message, Ping):
                    sockets.send(self._socket, "", 0, [message], route)
                else:
                    self._routes[sender] = route
                    self._deliver(sender, address, message)
