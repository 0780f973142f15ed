"""What a car and a client have in common: a link to the broker, and a store that peers read."""

from pathlib import Path

from tests.sim.world import Host, Link
from zmr.protocol.commands import SendToBroker, SendToPeer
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
        self.link = Link(self, leads)

    def hear_broker(self, broker, message):
        if self.link.accepts(broker, message):
            self.core.hear(message, self.now)

    def hear_peer(self, sender, message):
        self.core.transfers.handle(Peer(sender.name, "", sender.address), message, self.now)

    def step(self):
        for command in self.core.step(self.now):
            self.carry_out(command)
        self.link.step()

    def carry_out(self, command):
        if isinstance(command, SendToBroker):
            self.link.send(command.message)
        elif isinstance(command, SendToPeer):
            self.world.send(self, command.peer.id, "hear_peer", command.message)

    def check(self):
        self.core.check()
