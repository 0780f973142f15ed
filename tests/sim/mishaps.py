"""All that a story may do to its fleet. Each notes what it excuses."""

from msgspec.structs import replace

from tests.sim.world import Host
from zmr.core.broker.status import FIRST_JOB
from zmr.protocol.envelope import Envelope
from zmr.protocol.messages import (
    VERSION,
    AdminAction,
    ChunkRequest,
    ClientReport,
    Machine,
    Refused,
    Role,
    Unknown,
)
from zmr.protocol.model import LocalBlob


class Mishaps:
    most = 10  # in one story

    def __init__(self, story):
        self.story = story
        self.world = story.world
        self.rng = story.rng
        self.excuses = story.excuses
        self.client = story.client
        self._odds = {
            self.car_restarts: 8,
            self.broker_restarts: 5,
            self.freeze: 3,
            self.cut: 3,
            self.long_cut: 1,
            self.unplug: 4,
            self.damage: 3,
            self.slow: 2,
            self.car_leaves_for_good: 1,
            self.car_loses_its_share: 0.4,
            self.car_has_another_version: 0.7,
            self.disk_comes_late: 1,
            self.car_disk_fills: 0.7,
            self.broker_disk_fills: 0.7,
            self.client_disk_fails: 0.3,
            self.client_dies: 0.3,
            self.cancel: 0.6,
            self.remove: 0.5,
            self.look: 2,
            self.stranger: 0.7,
        }

    def one(self):
        [mishap] = self.rng.choices(list(self._odds), list(self._odds.values()))
        self.world.trace(mishap.__name__.upper())
        mishap()

    def _seconds(self):
        return self.rng.choice([0.1, 1, 3, 8]) * self.rng.uniform(0.5, 1.5)

    def _everyone(self):
        return ["client", *self.story.disks, *self.story.cars]

    def _car(self, *, spare_one=False):
        """The first car is spared whatever would leave the fleet with no worker for good."""
        return self.rng.choice(list(self.story.cars.values())[1 if spare_one else 0 :])

    def _restart(self, name):
        if not self.story.in_turn or name in self.story.disks:
            self.world.after(self._seconds(), self.story.start, name)

    def _until_healed(self, undo, *arguments):
        self.world.after(self._seconds(), undo, *arguments)

    # Processes

    def car_restarts(self):
        car = self._car()
        self.story.switch_off(car.name)
        if self.rng.random() < 0.2:
            car.generation += 1
        self._restart(car.name)

    def broker_restarts(self):
        name = self.rng.choice(["broker", *self.story.disks])
        if host := self.world.machines.get(name):
            host.crash()
        self._restart(name)

    def freeze(self):
        if host := self.world.machines.get(self.rng.choice(self._everyone())):
            host.frozen_until = min(self.world.now + self._seconds(), self.story.storm)

    def slow(self):
        self._car().slowness = 20

    def client_dies(self):
        self.client.crash()

    # Links

    def _cut(self, name, others):
        ways = self.rng.choice([(1,), (-1,), (1, -1)])
        cuts = {(name, other)[::way] for other in others for way in ways}
        self.world.cuts |= cuts
        self._until_healed(self.world.cuts.difference_update, cuts)

    def cut(self):
        self._cut(self.rng.choice(self._everyone()), [self.rng.choice(self._everyone())])

    def unplug(self):
        self._cut(self.rng.choice(self._everyone()), self._everyone())

    def long_cut(self):
        """Between two machines that both reach the broker, for long enough to be blamed."""
        one, other = self.rng.sample(["client", *self.story.cars], 2)
        self.excuses.hurried |= self.story.jobs.keys()

        def renew():
            self.world.cuts.add((one, other))

        renew()
        self.world.after(self.story.storm - self.world.now + 0.01, renew)
        self.world.after(self.rng.choice([20, 60]), self.world.cuts.discard, (one, other))

    # Cars

    def car_leaves_for_good(self):
        name = self._car(spare_one=True).name
        self.story.switch_off(name)
        self.story.gone.add(name)
        self.excuses.cars.add(name)

    def car_loses_its_share(self):
        car = self._car(spare_one=True)
        self.story.switch_off(car.name)
        car.shares = ()
        self.excuses.cars.add(car.name)
        self._restart(car.name)
        if self.rng.random() < 0.5:
            self.excuses.optional.add(car.name)
            self._ask(AdminAction.REMOVE, car.name, "trips")

    def car_has_another_version(self):
        car = self._car(spare_one=True)
        self.story.switch_off(car.name)
        car.protocol = VERSION + self.rng.choice([-1, 1])
        self.excuses.cars.add(car.name)
        self._restart(car.name)
        self.world.after(self.rng.choice([5, 60]), self._upgrade, car)

    def _upgrade(self, car):
        car.protocol = VERSION
        if car.name in self.world.machines:
            self.story.switch_off(car.name)
            self.story.start(car.name)

    def disk_comes_late(self):
        car = self._car(spare_one=True)
        self.story.switch_off(car.name)
        car.mounted = False
        if self.rng.random() < 0.4:
            self.excuses.cars.add(car.name)  # It never comes.
        self._restart(car.name)

    # Disks

    def damage(self):
        if host := self.world.machines.get(self._car().name):
            for _ in range(self.rng.choice([1, 1, 6])):
                host.damage()

    def car_disk_fills(self):
        car = self._car()
        self.excuses.cars.add(car.name)
        self.excuses.disk_filled = True
        host = self.world.machines.get(car.name)
        if host and self.rng.random() < 0.3:
            host.wake(host.pass_disk_limit)
            return
        car.disk_full = True
        if host:
            host.store.full = True

    def broker_disk_fills(self):
        self.rng.choice(list(self.story.disks.values())).full = True

    def client_disk_fails(self):
        self.excuses.owners_copy = True
        if self.rng.random() < 0.3:
            self.client.store.full = True
        else:
            # A result is checked as it arrives, so only what the client serves is spoiled here.
            for name, job in self.client.core.jobs.items():
                served = [
                    *job.program,
                    *(blob for part in job.parts.values() for blob in part.blobs),
                ]
                for blob in served[-2:]:
                    self.client.store.jobs[name].local[blob.digest] = LocalBlob(blob, [b"?"])

    # People

    def _ask(self, *question):
        self.client.wake(self.client.ask, *question)

    def cancel(self):
        name = self.rng.choice(list(self.story.jobs))
        self.excuses.cancelled.add(name)
        if self.rng.random() < 0.5:
            self.client.wake(self.client.cancel, name)
        else:
            self._ask(AdminAction.CANCEL, name)

    def remove(self):
        name = self.rng.choice([self._car(spare_one=True).name, "nobody"])
        self.excuses.cars.add(name)
        self.excuses.optional.add(name)
        self.story.gone.add(name)
        self._ask(AdminAction.REMOVE, name)

    def look(self):
        """As `zmr status` and `zmr doctor` do."""
        self._ask(AdminAction.STATUS, FIRST_JOB)
        self.world.after(3, self._ask, AdminAction.STATUS, FIRST_JOB)
        if self.rng.random() < 0.3:
            for delay in (0, 0.7):
                self.world.after(delay, self._ask, AdminAction.PROBE, "doctor")

    def stranger(self):
        if "stranger" not in self.world.machines:
            _Stranger(self.world, "stranger").try_something(self._car().name)


class _Stranger(Host):
    """It does one thing that must be refused, and is gone again."""

    def try_something(self, car):
        rng = self.world.rng
        hello = self.hello(rng.choice(list(Role)), Machine("stranger"))
        request = ChunkRequest(job="a0", digest=bytes(16), ticket=b"a guess", start=0, size=1)
        messages = [
            replace(hello, token=b"a guess"),
            replace(hello, role=Role.CLIENT, version=1),
            ClientReport(session=1),
        ]
        if rng.random() < 0.25:
            self.world.send(self, car, "hear_peer", request)
        else:
            envelope = Envelope("", 0, [rng.choice(messages)])
            self.world.send(self, "broker", "hear_node", envelope, self)
        self.world.after(5, self.crash)

    def hear_broker(self, broker, envelope, connection):
        assert all(isinstance(message, Refused | Unknown) for message in envelope.messages)

    def hear_peer(self, sender, message):
        raise AssertionError("a stranger was answered")

    def step(self):
        pass

    def check(self):
        pass
