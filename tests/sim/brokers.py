"""The first broker and the standbys, each with a disk that outlasts it."""

from collections import defaultdict, deque
from functools import partial

from tests.sim.world import SECRETS, Host, Link
from zmr.core import failover
from zmr.core.broker.broker import Broker
from zmr.core.broker.roster import Roster
from zmr.core.channel import Channel
from zmr.core.failover import Standby, StandDown, TakeOver
from zmr.core.nodes import Origin
from zmr.protocol.commands import SendToBroker, SendToNode
from zmr.protocol.messages import Machine, Ping, Role, ToBroker, WorkerOrders


class BrokerDisk:
    def __init__(self, members=None):
        """A standby's has no roster until it has been given one."""
        self.stored = members
        self.full = False
        self.last_user = None  # Its core's jobs stand for those that the status has stored.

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
        self.log = deque(maxlen=1000)
        self.core = None

    def serve(self):
        roster = Roster(
            dict(SECRETS),
            self.disk.members(),
            self.disk.save_members,
            keeper="" if self.rank else "keeper",
        )
        self.core = Broker(roster, epoch=self.world.rng.getrandbits(29), secret="the fleet's")
        self.core.calls.relay_port = 1
        if earlier := self.disk.last_user:
            self.core.state.history.restore(earlier.listed_jobs(), self.now)
        self.disk.last_user = None if self.rank else self
        self._channels = defaultdict(partial(Channel, ToBroker))  # by connection
        self._life = object()  # A connection to an earlier one is reset.
        self._latest = {}
        self._to_flush = {}
        return self

    def listed_jobs(self):
        history = self.core.state.history
        return [*map(history.whole, history.entries), *self.core.status.to_store(self.now)]

    def hear_node(self, sender, envelope, connection):
        if self.core is None:
            return
        if self.world.accepted_by.setdefault(connection, self._life) is not self._life:
            self.world.after(0.01, sender.wake, sender.lose_connection, connection)
            return
        channel = self._channels[connection]
        messages = channel.receive(envelope, self.now)
        if failover.keeps_quiet(messages, rank=self.rank):
            return
        self._to_flush[connection] = sender.name
        for message in messages:
            if isinstance(message, Ping):
                channel.send(message)
            else:
                self._latest[sender.name] = connection
                self.core.handle(Origin(sender.name, sender.address, channel), message, self.now)

    def step(self):
        if self.core is None:
            return
        self.core.members.wall_time = self.world.now
        for command in self.core.step(self.now):
            if isinstance(command, SendToNode):
                self._send(*command)
            else:
                self.world.trace(self.name, command)
                self.log.append(command)
        for connection, name in self._to_flush.items():
            for envelope in self._channels[connection].flush(self.now):
                self.world.send(self, name, "hear_broker", envelope, connection)
        self._to_flush.clear()

    def _send(self, name, message):
        for order in message.start if isinstance(message, WorkerOrders) else ():
            self.world.orders[order.job, str(order.task)].add(order.attempt)
        if connection := self._latest.get(name):
            self._channels[connection].send(message)
            self._to_flush[connection] = name

    def check(self):
        if self.core:
            self.core.check()


class StandbyHost(BrokerHost):
    def __init__(self, world, name, disk):
        super().__init__(world, name, disk)
        self.rank = name
        self.standby = Standby(self.hello(Role.STANDBY, Machine(name)), disk, rank=name)
        self.link = Link(self, self.standby.session.uplink, ["broker"])

    def hear_broker(self, broker, envelope, connection):
        for message in self.link.receive(connection, envelope):
            self.standby.hear(message, self.now)

    def step(self):
        for command in self.standby.step(self.now):
            match command:
                case SendToBroker(message):
                    self.link.uplink.send(message)
                case TakeOver(unsaved):
                    self.serve().core.members.learn(unsaved)
                case StandDown():
                    self.core = None
                case _:
                    self.world.trace(self.name, command)
        self.link.step()
        super().step()

    def check(self):
        self.standby.check()
        assert self.standby.serving == (self.core is not None)
        super().check()
