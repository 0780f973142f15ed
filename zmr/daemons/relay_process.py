"""The broker's hold on its relay.

The relay's port listens from the start, but its process starts when it is first wanted. So a fleet
on an open LAN never pays for it. Connections wait at the port while it starts, or starts again.
"""

import os
import socket
from collections.abc import Sequence

from zmr.daemons.side_process import SideProcess
from zmr.errors import ClusterError
from zmr.net.loop import Loop
from zmr.net.sockets import ANY
from zmr.protocol import limits
from zmr.protocol.model import Address
from zmr.protocol.relay import Pairing, ToRelay


def listen(host: str, ports: Sequence[int]) -> socket.socket:
    """At the first of these that is free."""
    is_dual = host == ANY and socket.has_dualstack_ipv6()
    for port in ports:
        try:
            return socket.create_server(
                ("" if is_dual else host, port),
                family=socket.AF_INET6 if is_dual or ":" in host else socket.AF_INET,
                backlog=limits.RELAY_STREAMS,
                dualstack_ipv6=is_dual,
            )
        except OSError as error:
            reason = os.strerror(error.errno or 0)
    fix = "choose with --bind and --relay-port"
    raise ClusterError(f"the relay can't listen at {Address(host, port)}: {reason}; {fix}")


class RelayProcess:
    def __init__(self, loop: Loop, listener: socket.socket) -> None:
        self._loop = loop
        self._descriptor = listener.fileno()
        self._process = SideProcess(loop, "relay", first_words=[], pass_fds=[self._descriptor])
        self._is_wanted = False
        loop.watch(self._descriptor, self._want)

    def keep_running(self) -> None:
        if self._is_wanted:
            self._process.keep_running()

    def tell(self, message: ToRelay) -> None:
        if isinstance(message, Pairing):
            self._want()
        if self._is_wanted:
            self._process.tell(message)

    def close(self) -> None:
        self._loop.unwatch(self._descriptor)
        self._process.close()

    def _want(self) -> None:
        self._is_wanted = True
        self._loop.unwatch(self._descriptor)
        self._process.keep_running()
