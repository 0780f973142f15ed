"""One seed's story: a fleet takes jobs, suffers, is healed, and must finish and leave nothing."""

from tests.sim import tasks
from tests.sim.machines import BrokerMachine, ClientMachine, WorkerMachine, check_broker
from tests.sim.world import World
from zmr.errors import ClusterError
from zmr.protocol.messages import Machine, Member, Role, Summary
from zmr.protocol.model import Address

BROKERS = ["broker", "standby"]


class Story:
    def __init__(self, seed, trace=False):
        self.world = world = World(seed, trace)
        self.rng = rng = world.rng
        self.cars = {
            f"car{n}": Machine(f"car{n}", rng.randint(1, 2), ("trips",) * (n < 3))
            for n in range(1, rng.randint(2, 5) + 1)
        }
        self.members = {
            name: Member(Role.WORKER, name, car.shares, Address(name, 0))
            for name, car in self.cars.items()
        }
        self.jobs = {f"a{n}": tasks.Job(rng, ["car1", "car2"]) for n in range(rng.randint(1, 2))}
        self.client = ClientMachine(world, self.jobs)
        self.healed = False
        for name in ["broker", *self.cars]:
            self.start(name)
        for name in self.jobs:
            world.after(rng.random() * 2, self.client.wake, self.client.submit, name)

    def start(self, name):
        if name in self.world.machines or (self.healed and name == "standby"):
            return
        self.world.trace("START", name)
        if name in BROKERS:
            BrokerMachine(self.world, name, self.members)
        else:
            WorkerMachine(self.world, name, self.cars[name], self.jobs)

    def mishap(self):
        world, rng = self.world, self.rng
        what = rng.choice(
            ["crash", "crash", "leave", "freeze", "cut", "unplug", "damage", "slow", "split"]
        )
        names = ["client", *BROKERS, *self.cars]
        name = rng.choice(names if what in ("freeze", "cut", "unplug") else names[1:])
        seconds, victim = (
            rng.choice([0.1, 1, 3, 12]) * rng.uniform(0.5, 1.5),
            world.machines.get(name),
        )
        world.trace(what.upper(), name, seconds)
        if what in ("cut", "unplug"):
            others = names if what == "unplug" else [rng.choice(names)]
            ways = rng.choice([(1,), (-1,), (1, -1)])
            cuts = {(name, other)[::way] for other in others for way in ways}
            world.cuts |= cuts
            world.after(seconds, world.cuts.difference_update, cuts)
        elif what == "split":
            self.start("standby")
        elif victim and what == "freeze":
            victim.frozen_until = world.now + seconds
        elif victim and (what == "crash" or name in BROKERS):
            victim.crash()
        elif victim and what == "slow":
            victim.slowness = 20
        elif victim:
            victim.damage() if what == "damage" else victim.leave()
        if name != "client":
            world.after(seconds, self.start, rng.choice(BROKERS) if name in BROKERS else name)

    def heal(self):
        world, self.healed = self.world, True
        world.trace("HEAL")
        world.loss = world.echo = world.lag = 0
        world.cuts.clear()
        if standby := world.machines.get("standby"):
            standby.crash()  # as it would, on hearing from the first broker
        for name in ["broker", *self.cars]:
            self.start(name)
            world.machines[name].slowness = 1

    def inspect(self):
        for name in BROKERS:
            if broker := self.world.machines.get(name):
                check_broker(broker.core)
        self.world.after(0.5, self.inspect)

    def leaks(self):
        machines, client = self.world.machines, self.client
        board = machines["broker"].core.board
        left = [board.jobs, *(node.attempts for node in board.nodes.values()), client.core._endings]
        for node in [client, *(machines[name] for name in self.cars)]:
            left += [node.core.jobs, node.store.shelves, node.store._in_memory]
            left += [not node.core.transfers.idle, node.core.transfers.sent]
        for worker in (machines[name] for name in self.cars):
            left += [worker.running, worker.core.attempts, worker.core._users, worker.core._untold]
        return list(filter(None, left))

    def play(self):
        world, rng, ends = self.world, self.rng, self.client.ends
        world.loss, world.echo, world.lag = (rng.choice([0, 0.02, 0.15]) for _ in range(3))
        stormy = rng.uniform(2, 15)
        for _ in range(rng.randint(0, 12)):
            world.after(rng.random() * stormy, self.mishap)
        world.after(stormy, self.heal)
        self.inspect()
        finished = world.run_until(lambda: self.healed and len(ends) == len(self.jobs), 200)
        assert finished, "the jobs never finished"
        for name, (_, end, results) in ends.items():
            if isinstance(end, Summary):
                tasks.check(self.jobs[name], end, results)
            else:  # only a job that was told to wait just a few seconds may give up
                assert isinstance(end, ClusterError) and self.jobs[name].spec.partial, repr(end)
        assert world.run_until(lambda: not self.leaks(), world.now + 90), self.leaks()
        return world.now
