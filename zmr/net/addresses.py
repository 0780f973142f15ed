"""This machine's own addresses, and those that a name stands for."""

import socket
import threading
import time
from ipaddress import ip_address

from zmr.net.sockets import ANY
from zmr.protocol import limits
from zmr.protocol.model import Address

_LOOK_UP_AGAIN = 5.0  # seconds


def own_hosts(bound: str) -> tuple[str, ...]:
    """From the interfaces, since a host name may resolve to 127.0.1.1, or not at all."""
    if bound != ANY:
        return (bound,)
    import psutil  # A program that only runs local jobs never pays for it.

    down = {name for name, status in psutil.net_if_stats().items() if not status.isup}
    hosts = {
        found.address
        for name, addresses in psutil.net_if_addrs().items()
        if name.partition(":")[0] not in down  # An address may have a label, as in wlan0:avahi.
        for found in addresses
        if found.family in (socket.AF_INET, socket.AF_INET6)
    }
    bare = {host.partition("%")[0] for host in hosts}
    return tuple(sorted(bare, key=lambda host: (":" in host, host))[: limits.MAX_HOSTS])


def is_name(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return True
    return False


class Name:
    """It is looked up on a thread of its own, for a silent DNS server takes many seconds."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.problem = self._explain("no answer yet")
        self._found: list[Address] = []
        self._due: float | None = 0  # None while a thread is at it

    def addresses(self) -> list[Address]:
        """Those that were last found. Asking is what keeps them up to date."""
        if self._due is not None and time.monotonic() >= self._due:
            self._due = None
            threading.Thread(target=self._look_up, name="zmr DNS", daemon=True).start()
        return self._found

    def _look_up(self) -> None:
        host, port = self.address
        try:
            answers = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            self._found = [Address(str(answer[4][0]), port) for answer in answers]
            self.problem = ""
        except (OSError, UnicodeError) as error:
            self.problem = self._explain(str(error))
        self._due = time.monotonic() + _LOOK_UP_AGAIN

    def _explain(self, reason: str) -> str:
        fix = "check the name and this machine's DNS, or give an address"
        return f"{self.address.host} can't be looked up ({reason}); {fix}"
