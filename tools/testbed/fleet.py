"""A broker, workers and clients as real processes, each with its own home.

They run on loopback and are given the broker's address, or in namespaces, where only those behind
NAT are given it.
"""

import json
import os
import re
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path
from signal import SIGCONT, SIGKILL

import psutil

from tools.testbed.network import Network

BIN = Path(sys.executable).parent


def _reserve_port():
    """While this socket is open, a server may bind its port, but the kernel gives it to nobody."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Fleet:
    def __init__(self, folder, *, namespaces=False, hidden=()):
        self.folder = Path(folder)
        self.network = Network(folder) if namespaces else None
        self._port = _reserve_port()
        self.address = None if namespaces else f"127.0.0.1:{self._port.getsockname()[1]}"
        self.processes = {}  # the latest on each machine
        self._hidden = hidden
        self._started = []
        self._tokens = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in [name for name, process in self.processes.items() if process.poll() is None]:
            with suppress(psutil.NoSuchProcess):
                self.signal(name, SIGCONT)  # a frozen child would never see its daemon go
        for process in self._started:
            with process:
                process.kill()
        self._port.close()
        if self.network:
            self.network.close()

    def host(self, name, *, behind=None):
        hidden = () if name == "client" else self._hidden
        return self.network.hosts.get(name) or self.network.add(name, hidden, behind=behind)

    def behind_nat(self, *names):
        """Put these machines, which must be new, on one LAN behind a NAT of their own."""
        nat = self.network.add_nat()
        for name in names:
            self.host(name, behind=nat)
        return nat

    def start(self, name, *command, env=None, before=(), **streams):
        """Start a command on the machine of that name. Its output goes to that machine's log."""
        (folder := self.folder / name).mkdir(parents=True, exist_ok=True)
        own = {key: value for key, value in os.environ.items() if not key.startswith("ZMR_")}
        own |= {"ZMR_HOME": str(folder / "home"), "PATH": f"{BIN}:{os.environ['PATH']}"}
        own |= {"ZMR_BROKER": self.address} if self.address else {}
        if self.network and self.host(name).nat:
            own["ZMR_BROKER"] = self.host("broker").address
        enter = [*self.host(name).enter, "env", f"--chdir={folder}"] if self.network else []
        with open(folder / "log", "a") as log:
            logged = log.tell()
            process = subprocess.Popen(
                [*enter, "setpriv", "--pdeathsig=KILL", *map(str, [*before, *command])],
                cwd=folder,
                env=own | (env or {}),
                text=True,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | streams,
            )
            process.logged = logged
        self._started.append(process)
        return process

    def call(self, name, *command, env=None):
        process = self.start(name, *command, env=env, stdout=-1, stderr=-1)
        out, err = process.communicate()
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def token(self, role):
        if role not in self._tokens:
            self._tokens[role] = self.call("broker", "zmr", "token", role).stdout.strip()
        return self._tokens[role]

    def broker(self, *options, name="broker", **how):
        here = (
            ["--bind", "127.0.0.1", "--port", self.address[10:], "--web", 0] if self.address else []
        )
        self.processes[name] = self.start(name, "zmr-broker", *here, *options, **how)
        return self.processes[name]

    def stop(self, name):
        """With SIGTERM, so that it says goodbye."""
        self.processes[name].terminate()
        self.processes[name].wait()

    def restart_broker(self):
        """As if its whole car had lost power."""
        self.signal("broker", SIGKILL)
        self.processes["broker"].wait()
        return self.broker()

    def standby(self, name="standby"):
        token, port = {"ZMR_TOKEN": self.token("standby")}, ["--port", 0] * bool(self.address)
        return self.broker("--standby", *port, name=name, env=token)

    def worker(self, name, *options, env=None, **how):
        here = ["--bind", "127.0.0.1", "--port", 0] if self.address else []
        usual = ["--name", name, "--slots", 1, *here]
        env = {"ZMR_TOKEN": self.token("worker")} | (env or {})  # `--join` would start it twice.
        self.processes[name] = self.start(name, "zmr-worker", *usual, *options, env=env, **how)
        return self.processes[name]

    def up(self, count, *options):
        """A broker, and that many workers, which have all joined."""
        self.broker()
        names = [f"car{number}" for number in range(1, count + 1)]
        for name in names:
            self.worker(name, *options)
        self.joined(*names)
        return self

    def joined(self, *names, seconds=120):
        """Wait for the latest process on each of these machines to join."""
        deadline = time.monotonic() + seconds
        for name in names:
            while "joined" not in self.log(name)[self.processes[name].logged :]:
                assert self.processes[name].poll() is None, self.log(name)
                assert time.monotonic() < deadline, self.log(name)
                time.sleep(0.01)

    def family(self, name):
        """A daemon, and all that it has started."""
        process = psutil.Process(self.processes[name].pid)
        return [process, *process.children(recursive=True)]

    def relay(self, name="broker"):
        """Its process, if it has started."""
        children = self.family(name)[1:]
        return next((each for each in children if "daemons.relay" in str(each.cmdline())), None)

    def block_relay(self):
        """With a firewall on the broker's machine. Its streams break too."""
        port = re.findall(r'"relay_port": (\d+)', self.log("broker"))[-1]
        self.host("broker").drop(f"tcp dport {port}")

    def signal(self, name, number):
        """To a whole machine at once, as a crash or a freeze would be."""
        for process in self.family(name):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def log(self, name):
        return (self.folder / name / "log").read_text()

    def page(self, name="broker", *, with_secret=True):
        """The address of a broker's status page."""
        from zmr.net.keys import Token
        from zmr.status.web import secret_path

        url = re.findall(r'"url": "(.*?)"', self.log(name))[-1]
        return url + secret_path(Token.parse(self.token("client")).secret) * with_secret

    def connect(self):
        """From this process, for a fleet on loopback."""
        import zmr

        return zmr.connect(self.token("client"), self.address)

    def zmr(self, *arguments):
        return self.call("client", "zmr", *arguments, env={"ZMR_TOKEN": self.token("client")})

    def status(self):
        return json.loads(self.zmr("status", "--json").stdout)

    def script(self, code, *arguments, python=sys.executable):
        """Start a user's program on the client."""
        (path := self.folder / "client" / "job.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(code))
        env, pipes = {"ZMR_TOKEN": self.token("client")}, {"stdin": -1, "stdout": -1, "stderr": -1}
        return self.start("client", python, "-u", path, *arguments, env=env, **pipes)

    def run(self, code, *arguments, **options):
        out, err = (process := self.script(code, *arguments, **options)).communicate()
        assert process.returncode == 0, err
        return out
