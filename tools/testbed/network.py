"""Hosts in network namespaces, joined by a bridge that is in one too. Some may be behind NAT.

Each namespace lives as long as a process that waits on a pipe from this one, so nothing is left
behind however this one ends, and nothing touches the machine's own network.
"""

import os
import shlex
import shutil
import subprocess
import sys
from functools import cache
from itertools import count
from pathlib import Path

_BRIDGE = "ip link add bridge up type bridge mcast_snooping 0"
_GATEWAY = "192.168.1.1"


@cache
def unavailable():
    """Why there can be no namespaces here, or None."""
    if missing := [name for name in ("ip", "tc", "nft", "nsenter") if not shutil.which(name)]:
        return f"network namespaces need {missing[0]}, from iproute2, nftables or util-linux"
    allowed = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True)
    return "network namespaces need root" if allowed.returncode else None


class Namespace:
    def __init__(self, setup="true"):
        script = f"ip link set lo up && {setup} && echo && exec cat"
        command = ["unshare", "--net", "--mount", "sh", "-c", script]
        self._holder = subprocess.Popen(command, stdin=-1, stdout=-1, start_new_session=True)
        assert self._holder.stdout.readline(), f"failed: {script}"
        self.pid = self._holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount"]

    def sh(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)

    def close(self):
        self._holder.communicate()


class Device(Namespace):
    """A machine whose eth0 is plugged into the network's bridge, or into a NAT's."""

    def __init__(self, network, *, behind=None, setup="true"):
        super().__init__(setup)
        self.nat = behind
        self._switch = behind or network.switch
        self._delayer = None
        number = next(self._switch.ports)
        self.port = f"port{number}"
        self._switch.sh(
            f"ip link add {self.port} type veth peer name eth0 netns {self.pid};"
            f"ip link set {self.port} master bridge up"
        )
        self.sh("ip link set eth0 up")
        # Every NAT hands out the same addresses, as real ones do.
        self.move_to(
            f"192.168.1.{number + 1}" if behind else f"10.77.{number // 250}.{number % 250 + 1}"
        )

    def move_to(self, address):
        self.address = address
        self.sh(f"ip -4 address flush dev eth0; ip address add {address}/16 dev eth0")
        if self.nat:
            self.sh(f"ip route replace default via {_GATEWAY}")

    @property
    def uplink(self):
        """The device whose eth0 is the link to the rest of the network."""
        return self.nat or self

    def shape(self, rate):
        """Both ways, to a rate such as "20mbit"."""
        queue = f"root tbf rate {shlex.quote(rate)} burst 16kb latency 100ms"
        self.sh(f"tc qdisc replace dev eth0 {queue}")
        self._switch.sh(f"tc qdisc replace dev {self.port} {queue}")

    def delay(self, round_trip):
        """By so many seconds, half of them each way. Call it once."""
        near, far, joint = (f"{self.port}-{name}" for name in ("in", "out", "br"))
        command = [sys.executable, Path(__file__).with_name("delay.py"), near, far, round_trip / 2]
        self._delayer = subprocess.Popen(
            [*self._switch.enter, *map(str, command)], stdin=-1, stdout=-1, start_new_session=True
        )
        assert self._delayer.stdout.readline(), "a delay needs /dev/net/tun"
        self._switch.sh(
            f"ip link add {joint} up type bridge mcast_snooping 0;"
            f"ip link set {self.port} master {joint};"
            f"ip link set {near} master {joint} txqueuelen 10000 up;"
            f"ip link set {far} master bridge txqueuelen 10000 up"
        )

    def traffic(self):
        """Bytes received and sent, with all their headers."""
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        [figures] = [line.split(":")[1].split() for line in lines if "eth0:" in line]
        return int(figures[0]), int(figures[8])

    def close(self):
        if self._delayer:
            self._delayer.communicate()
        super().close()


class Nat(Device):
    """A router that masquerades, and lets nothing in that wasn't asked for."""

    def __init__(self, network):
        super().__init__(network, setup=_BRIDGE)
        self.ports = count(1)
        inbound = 'iif "eth0" ct state != { established, related } drop;'
        self.sh(
            f"ip address add {_GATEWAY}/16 dev bridge; echo 1 > /proc/sys/net/ipv4/ip_forward;"
            "nft 'table ip nat {"
            ' chain out { type nat hook postrouting priority 100; oif "eth0" masquerade; };'
            f" chain in {{ type filter hook input priority 0; {inbound} }};"
            f" chain through {{ type filter hook forward priority 0; {inbound} }}; }}'"
        )


class Host(Device):
    """Of the network's folder it sees only its own part, and of `hidden` nothing."""

    def __init__(self, network, name, hidden, behind):
        self.name = name
        self.folder = network.folder / name
        self.folder.mkdir(parents=True, exist_ok=True)
        mine, everyones = shlex.quote(str(self.folder)), shlex.quote(str(network.folder))
        setup = (
            f"cd {mine} && mount -t tmpfs none {everyones} && mkdir {mine}"
            f" && mount --no-canonicalize --bind . {mine}"
            + "".join(f" && mount -t tmpfs none {shlex.quote(str(path))}" for path in hidden)
        )
        super().__init__(network, behind=behind, setup=setup)

    def drop(self, *matches):
        """Drop what arrives and matches one of these nftables expressions, and nothing else."""
        rules = "".join(f'iif "eth0" {match} drop;' for match in matches)
        chain = f"chain in {{ type filter hook input priority 0; {rules} }}"
        self.sh(f"nft 'flush ruleset; table ip faults {{ {chain}; }}'")


class Network:
    def __init__(self, folder):
        self.folder = Path(os.path.realpath(folder))
        self.hosts = {}
        self.switch = Namespace(_BRIDGE)
        self.switch.ports = count(1)
        self.loss = 0
        self._nats = []

    def add(self, name, hidden=(), *, behind=None):
        self.hosts[name] = Host(self, name, hidden, behind)
        return self.hosts[name]

    def add_nat(self):
        self._nats.append(Nat(self))
        return self._nats[-1]

    def cut(self, some=(), others=None):
        """Cut some hosts off from the others, or from all. Mends any earlier cut."""
        others = (
            [host for host in self.hosts.values() if host not in some] if others is None else others
        )
        for host in self.hosts.values():
            apart = others if host in some else some if host in others else []
            matches = [f"ip saddr {other.uplink.address}" for other in apart]
            host.drop(
                *matches, *[f"numgen random mod 1000 lt {10 * self.loss:.0f}"] * bool(self.loss)
            )

    def lose(self, percent):
        self.loss = percent
        self.cut()

    def close(self):
        for namespace in [*self.hosts.values(), *self._nats, self.switch]:
            namespace.close()
