"""Hosts in network namespaces, joined by a bridge that is in one too.

Each namespace lives as long as a process that waits on a pipe from this one, so nothing is left
behind however this one ends, and nothing touches the machine's own network.
"""

import os
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path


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


class Host(Namespace):
    """Of the network's folder it sees only its own part, and of `hidden` nothing."""

    def __init__(self, network, name, hidden):
        self.name, self.folder = name, network.folder / name
        self.folder.mkdir(parents=True, exist_ok=True)
        mine, everyones = shlex.quote(str(self.folder)), shlex.quote(str(network.folder))
        super().__init__(
            f"cd {mine} && mount -t tmpfs none {everyones} && mkdir {mine}"
            f" && mount --no-canonicalize --bind . {mine}"
            + "".join(f" && mount -t tmpfs none {shlex.quote(str(path))}" for path in hidden)
        )
        number = len(network.hosts) + 1
        self.port, self._switch = f"port{number}", network.switch
        self.address = f"10.77.{number // 250}.{number % 250 + 1}"
        self._switch.sh(
            f"ip link add {self.port} type veth peer name eth0 netns {self.pid};"
            f"ip link set {self.port} master bridge up"
        )
        self.sh(f"ip address add {self.address}/16 dev eth0; ip link set eth0 up")

    def shape(self, rate):
        """Both ways, to a rate such as "20mbit"."""
        queue = f"root tbf rate {shlex.quote(rate)} burst 16kb latency 100ms"
        self.sh(f"tc qdisc replace dev eth0 {queue}")
        self._switch.sh(f"tc qdisc replace dev {self.port} {queue}")

    def traffic(self):
        """Bytes received and sent."""
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        [figures] = [line.split(":")[1].split() for line in lines if "eth0:" in line]
        return int(figures[0]), int(figures[8])

    def drop(self, *matches):
        """Drop what arrives and matches one of these nftables expressions, and nothing else."""
        rules = "".join(f'iif "eth0" {match} drop;' for match in matches)
        chain = f"chain in {{ type filter hook input priority 0; {rules} }}"
        self.sh(f"nft 'flush ruleset; table ip faults {{ {chain}; }}'")


class Network:
    def __init__(self, folder):
        self.folder, self.hosts = Path(os.path.realpath(folder)), {}
        self.switch = Namespace("ip link add bridge up type bridge mcast_snooping 0")
        self.loss = 0

    def add(self, name, hidden=()):
        self.hosts[name] = Host(self, name, hidden)
        return self.hosts[name]

    def cut(self, some=(), others=None):
        """Cut some hosts off from the others, or from all. Mends any earlier cut."""
        others = (
            [host for host in self.hosts.values() if host not in some] if others is None else others
        )
        for host in self.hosts.values():
            apart = others if host in some else some if host in others else []
            matches = [f"ip saddr {other.address}" for other in apart]
            host.drop(
                *matches, *[f"numgen random mod 1000 lt {10 * self.loss:.0f}"] * bool(self.loss)
            )

    def lose(self, percent):
        self.loss = percent
        self.cut()

    def close(self):
        for namespace in [*self.hosts.values(), self.switch]:
            namespace.close()
