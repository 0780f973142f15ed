"""mDNS: hints about where a fleet's broker and workers are, never about who they are.

A record holds a digest of the fleet's key, a digest of the node's, a port and addresses.
"""

import secrets
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from hashlib import blake2b
from typing import Any

from zeroconf import Error, IPVersion, ServiceBrowser, ServiceInfo, ServiceStateChange, Zeroconf

from zmr import log
from zmr.net.addresses import own_hosts
from zmr.protocol.model import Address, Peer

SERVICE = "_zmr._tcp.local."
_RECHECK = 1.0  # seconds between looks at this machine's addresses


def alias(key: str) -> str:
    """Stands for a public key, which would let a stranger complete a handshake."""
    return blake2b(key.encode(), digest_size=8).hexdigest()


def _own_ipv4(bound: str) -> list[str]:
    return [host for host in own_hosts(bound) if ":" not in host]


class Discovery:
    """Browses, and announces if asked to, on a thread that follows changes of address."""

    def __init__(self, broker_key: str, host: str, wake: Callable[[], object]) -> None:
        self._fleet = alias(broker_key)
        self._host = host
        self._wake = wake
        self._offer: tuple[str, int] | None = None
        self._found: dict[str, list[Address]] = {}  # by the record's name; replaced, never changed
        self.strangers = False  # whether another fleet has been heard
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="zmr mDNS", daemon=True)

    def start(self, key: str = "", port: int = 0) -> None:
        """With a key, also announce that node at that port."""
        self._offer = (alias(key), port) if key else None
        self._thread.start()

    def brokers(self) -> list[Address]:
        return self._addresses(self._fleet)

    def hints(self, peer: Peer) -> list[Address]:
        return [found for found in self._addresses(alias(peer.id)) if found != peer.address]

    def advice(self) -> str:
        """For when no broker has been found."""
        if self.strangers:
            return "mDNS finds only another fleet: the token is wrong, or its broker isn't running."
        return (
            "mDNS finds no broker: zmr-broker isn't running, or multicast is blocked. "
            "Open UDP 5353, or give its address with --broker HOST:PORT or ZMR_BROKER."
        )

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _addresses(self, node: str) -> list[Address]:
        records = self._found.items()
        return [at for name, where in records if name.split("-")[1] == node for at in where]

    def _run(self) -> None:
        while not self._closed.is_set():
            addresses = _own_ipv4(self._host)
            with ExitStack() as stack:
                try:
                    self._join(stack, addresses)
                except (OSError, RuntimeError, Error) as error:
                    log.write("warning", "mDNS is unavailable", error=str(error))
                while not self._closed.wait(_RECHECK) and _own_ipv4(self._host) == addresses:
                    pass

    def _join(self, stack: ExitStack, addresses: list[str]) -> None:
        if not addresses:
            return
        zeroconf = stack.enter_context(closing(Zeroconf(addresses, ip_version=IPVersion.V4Only)))
        stack.callback(ServiceBrowser(zeroconf, SERVICE, [self._hear]).cancel)
        if self._offer:
            # A fresh name, so that a record from before a crash can't shadow this one.
            name = f"{self._fleet}-{self._offer[0]}-{secrets.token_hex(4)}"
            record = ServiceInfo(
                SERVICE,
                f"{name}.{SERVICE}",
                self._offer[1],
                properties={"txtvers": "1"},  # RFC 6763, 6.1 forbids a TXT record with no string.
                server=f"{name}.local.",
                parsed_addresses=[at for at in addresses if not at.startswith("127.")] or addresses,
            )
            zeroconf.register_service(record, cooperating_responders=True)

    def _hear(
        self, zeroconf: Zeroconf, name: str, state_change: ServiceStateChange, **_: Any
    ) -> None:
        if not name.startswith(f"{self._fleet}-"):
            self.strangers = True
            return
        found = {other: where for other, where in self._found.items() if other != name}
        record = ServiceInfo(SERVICE, name)
        here = state_change is not ServiceStateChange.Removed
        if here and record.request(zeroconf, 1500) and record.port:
            hosts = record.parsed_addresses(IPVersion.V4Only)[:16]
            found[name] = [Address(host, record.port) for host in hosts]
        self._found = found
        self._wake()
