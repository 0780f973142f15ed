"""The first broker and the standbys, each with a disk that outlasts it."""

from tests.sim.world import SECRETS, Host, Link
from zmr.core import failover
from zmr.core.broker.broker import Broker
from zmr.core.broker.roster import Roster
from zmr.core.failover import Standby, StandDown, TakeOver
from zmr.protocol.commands import SendToBroker, SendToNode
from zmr.protocol.messages import Machine, Ping, Role


class BrokerDisk:
    def __init__(self, members=None):
        """A standby's has no roster until it has been given one."""
        self.stored = members
        self.full = False

    def has_replica(self):
        return self.stored is not None

    def members(self):
        return dict(self.stored or {})

    def save(self, replica):
        return self.save_members(replica.members)

    def save_members(self, members):
        if self.full:
            return "the disk is full"
        self.stored = self.members() | members
        return ""


class BrokerHost(Host):
    def __init__(self, world, name, disk):
        super().__init__(world, name)
        self.disk = disk
        self.rank = ""
        self.core = None

    def serve(self):
        roster = Roster(
            dict(SECRETS),
            self.disk.members(),
            self.disk.save_members,
            keeper="" if self.rank else "keeper",
        )
        self.core = Broker(roster, epoch=self.world.rng.getrandbits(29), secret="the fleet's")
        return self

    def hear_node(self, sender, message):
        if self.core is None:
            return
        if not isinstance(message, Ping):
            self.core.handle(sender.name, sender.address, message, self.now)
        elif failover.answers(message, rank=self.rank):
            self.world.send(self, sender.name, "hear_broker", message)

    def step(self):
        if self.core is None:
            return
        self.core.members.wall_time = self.world.now
        for command in self.core.step(self.now):
            if isinstance(command, SendToNode):
                self.world.send(self, command.node, "hear_broker", command.message)
            else:
                self.world.trace(self.name, command)

    def check(self):
        if self.core:
            self.core.check()


class StandbyHost(BrokerHost):
    def __init__(self, world, name, disk):
        super().__init__(world, name, disk)
        self.rank = name
        self.standby = Standby(self.hello(Role.STANDBY, Machine(name)), disk)
        self.link = Link(self, ["broker"])

    def hear_broker(self, broker, message):
        if self.link.accepts(broker, message):
            self.standby.hear(message, self.now)

    def step(self):
        for command in self.standby.step(self.now):
            match command:
                case SendToBroker(message):
                    self.link.send(message)
                case TakeOver(unsaved):
                    self.serve().core.members.learn(unsaved)
                    old, self.link = self.link, Link(self, ["broker"])
                    self.link.ping = Ping(self.rank)
                    self.link.search.address = old.search.address
                    self.link.search.standbys = old.search.standbys
                case StandDown():
                    self.core = None
                    self.link.ping = Ping()
                case _:
                    self.world.trace(self.name, command)
        self.link.step()
        super().step()

    def check(self):
        self.standby.check()
        assert self.standby.serving == (self.core is not None)
        super().check()
