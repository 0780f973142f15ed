"""`zmr.LocalCluster`."""

import os
import subprocess
import tempfile
from contextlib import suppress

from msgspec import msgpack

from zmr import home, resources, spawn
from zmr.client.cluster import Cluster
from zmr.client.options import whole_number
from zmr.errors import ClusterError
from zmr.net.keys import Keys, Token, new_secret
from zmr.net.local_plan import LocalPlan
from zmr.net.node_sockets import ConnectionConfig
from zmr.net.sockets import Identity
from zmr.protocol import limits
from zmr.protocol.messages import Role
from zmr.protocol.model import Address


class LocalCluster(Cluster):
    """A broker and workers on this machine, which no other machine or user can reach.

    `slots` is the number of tasks that each worker runs at once. By default they share the cores.
    """

    def __init__(self, workers: int = 1, slots: int | None = None) -> None:
        workers = whole_number("workers", workers, 1024)
        slots = max(1, resources.cores() // workers) if slots is None else slots
        slots = whole_number("slots", slots, 4096)
        scratch = home.Scratch()
        # A socket's whole path must fit in about 100 bytes.
        short = len(os.fsencode(tempfile.gettempdir())) < 70
        self._socket_folder = tempfile.mkdtemp(prefix="zmr-", dir=None if short else "/tmp")
        keys = Keys.new()
        secret = new_secret()
        folder = os.fsencode(scratch.path)
        plan = LocalPlan(
            keys=keys,
            secret=secret,
            sockets=self._socket_folder,
            scratch=folder,
            workers=workers,
            slots=slots,
            caller=os.getpid(),
        )
        self._process = subprocess.Popen(
            spawn.command("zmr.daemons.local"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the caller, who then cancels one job
        )
        assert self._process.stdin and self._process.stdout
        self._last_words = self._process.stdout
        self._listened = 0.0
        os.set_blocking(self._last_words.fileno(), False)
        self._lifeline = self._process.stdin
        self._lifeline.write(msgpack.encode(plan).hex().encode() + b"\n")
        broker = Address(self._socket_folder, LocalPlan.BROKER)
        token = Token(Role.CLIENT, keys.public, secret)
        connection = ConnectionConfig(Identity(Keys.new()), token, lambda: [broker])
        connection.host = self._socket_folder
        connection.ports = [LocalPlan.CLIENT]
        super().__init__(connection, scratch)
        try:
            with self.changed:
                self.changed.wait_for(
                    lambda: self.closed or self.slots == workers * slots, limits.ORPHANED / 5
                )
            if self.closed or self.slots < workers * slots:
                raise self.failure or ClusterError("the local cluster didn't start in time")
        except BaseException:
            self.close()
            raise

    def _check(self) -> None:
        ended = self._process.poll() is not None
        if ended or self._loop.now - self._listened > limits.TICK:
            self._listened = self._loop.now
            if said := self._last_words.read(4096):
                reason = said.decode(errors="replace").splitlines()[0]
                raise ClusterError(f"the local cluster failed: {reason}")
        if ended:
            raise ClusterError("the local cluster was killed, perhaps for want of memory")

    def _release(self) -> None:
        with suppress(BrokenPipeError):
            self._lifeline.write(b"\n")  # a fork of the caller may hold the pipe open
        self._lifeline.close()
        self._process.wait()
        self._last_words.close()
        home.remove(self._socket_folder)
        super()._release()
