"""What a car and a client have in common: a link to the broker, and a store that peers read."""

from functools import cached_property
from pathlib import Path

from tests.sim.world import Host, Link
from zmr.protocol.commands import Redial, SendToBroker, SendToPeer
from zmr.protocol.messages import Call, Called
from zmr.protocol.model import Address, Peer
from zmr.store.blob_store import BlobStore


class MemoryStore(BlobStore):
    """Every blob stays in memory, unless the disk is meant to be full."""

    def __init__(self):
        super().__init__(Path("/dev/null"))
        self.full = False
        self.room = 0

    def _fits(self, kept, size):
        return not self.full and super()._fits(kept, size)

    def damage(self, rng):
        """Spoil one blob, if there is any, and give its job."""
        found = [
            (job, local)
            for job, kept in self.jobs.items()
            for local in kept.local.values()
            if local.blob.size
        ]
        if not found:
            return None
        job, victim = rng.choice(found)
        self.jobs[job].local[victim.blob.digest] = spoiled(victim, rng)
        return job


def spoiled(local, rng):
    return local._replace(extents=[b"?" * max(local.blob.size - rng.randrange(2), 0)])


class NodeHost(Host):
    def __init__(self, world, name, leads):
        super().__init__(world, name)
        self.address = Address(name, world.rng.randrange(1, 65536))
        self.store = MemoryStore()
        self._leads = leads

    @cached_property
    def link(self):
        return Link(self, self.core.session.uplink, self._leads)

    def hear_broker(self, broker, envelope, connection):
        for message in self.link.receive(connection, envelope):
            if not isinstance(message, Called):
                self.core.hear(message, self.now)

    def hear_peer(self, sender, message):
        self.core.transfers.handle(Peer(sender.name, "", sender.address), message, self.now)

    def step(self):
        for command in self.core.step(self.now):
            self.carry_out(command)
        self.link.step()

    def carry_out(self, command):
        if isinstance(command, SendToBroker):
            self.link.uplink.send(command.message)
        elif isinstance(command, Redial) and self.core.session.welcome:
            # Every peer is in reach here, but the broker's side of a call should be tried.
            call = Call(session=self.core.session.id, peer=command.peer.id, by_relay=True)
            self.link.uplink.send(call)
        elif isinstance(command, SendToPeer):
            self.world.send(self, command.peer.id, "hear_peer", command.message)

    def check(self):
        self.core.check()
