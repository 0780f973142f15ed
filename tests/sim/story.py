"""One seed's story: a fleet takes jobs and suffers, and each job must end as it deserves.

The mishaps stop after a few seconds, but the fleet needn't be whole again. Some cars stay away for
good, and in some stories the cars go on coming by one at a time. Nothing may be left behind.
"""

import math
from functools import partial

from tests.sim import oracle
from tests.sim.brokers import BrokerDisk, BrokerHost, StandbyHost
from tests.sim.cars import Car, CarHost
from tests.sim.clients import ClientHost
from tests.sim.jobs import OWN, MadeUpJob, made_up_files
from tests.sim.mishaps import Mishaps
from tests.sim.world import Access, World, limits_of
from zmr.protocol import limits
from zmr.protocol.messages import Member, Role
from zmr.protocol.model import Address, Cause, JobSpec, StepSpec

SHARES = ("trips",)
_RECOVERY = 14  # seconds after the last mishap, by which every machine has found its broker again
_TURN = 5.0  # seconds for which a car is in range, when they take turns

# Small limits make the rare paths common. The first of each is the real one.
LIMITS = {
    "FEED_AHEAD_SPLITS": [512, 2],
    "FEED_AHEAD_BYTES": [1 << 26, 100],
    "SPLITS_PER_REQUEST": [20_000, 3],
    "PARTS_PER_MESSAGE": [16, 1],
    "REPORT": [65_536, 100],
    "PAGE": [2048, 2048, 150],
    "UNACKNOWLEDGED": [4096, 4096, 300],
    "LARGE_ORDER": [1000, 2],
    "WORTH_MERGING": [2048, 10],
    "ENDED_JOBS": [1000, 1],
    "CALLING": [4, 1],
    "MAX_CHUNK": [1 << 20, 1 << 20, 700],
    "LEASE": [30, 4, 4],
    "ORPHANED": [600, 600, 5],
    "PART_KEPT": [30 * 86_400, 30 * 86_400, 9],
    "SETBACKS": [10, 3],
}


class Story:
    def __init__(self, seed, *, tracing=False):
        self.world = World(seed, tracing=tracing)
        self.rng = rng = self.world.rng
        self.limits = {name: rng.choice(values) for name, values in LIMITS.items()}
        self.storm = rng.uniform(2, 10)  # seconds
        self.in_turn = rng.random() < 0.15
        self.too_brief = self.in_turn and rng.random() < 0.2  # No task can end within a turn.
        if self.in_turn:
            self.limits |= {"ORPHANED": 600, "PART_KEPT": 30 * 86_400, "LEASE": 30}
        self.excuses = oracle.Excuses(orders=self.world.orders if self.in_turn else {})
        self.healed = False
        self.gone = set()  # the machines that will never start again
        self._make_fleet()
        self._make_links()
        self.jobs = {
            f"a{number}": self._make_job(f"a{number}") for number in range(rng.choice([1, 1, 2]))
        }
        self.client = ClientHost(
            self.world, jobs=self.jobs, leads=self.leads, compress=self.compress
        )

    def _make_fleet(self):
        rng = self.rng
        count = rng.randint(2, 4)
        self.holders = [f"car{number}" for number in range(1, rng.randint(2, count) + 1)]
        self.cars = {
            name: Car(name, slots=rng.randint(1, 2), shares=SHARES if name in self.holders else ())
            for name in (f"car{number}" for number in range(1, count + 1))
        }
        self.newcomers = {name for name in list(self.cars)[1:] if rng.random() < 0.1}
        self.excuses.optional |= self.newcomers
        members = {
            name: Member(role=Role.WORKER, name=name, shares=car.shares, address=Address(name, 0))
            for name, car in self.cars.items()
            if name not in self.newcomers
        }
        self.disks = {"broker": BrokerDisk(members)}
        for number in range(1, rng.choice([0, 0, 0, 1, 1, 2]) + 1):
            self.disks[f"standby{number}"] = BrokerDisk()
        self.leads = list(self.disks) if rng.random() < 0.5 else ["broker"]  # with mDNS, or not
        self.compress = rng.random() < 0.3

    def _make_links(self):
        """Cars that come by in turn do so on a LAN, since a turn is brief."""
        rng = self.rng
        if self.in_turn or rng.random() < 0.7:
            return
        for name in ["client", *self.disks, *self.cars]:
            self.world.access[name] = Access(
                rate=rng.choice([math.inf, 32_000]),
                delay=rng.choice([0, 0, 0.05, 0.2]),
                behind_nat=name in self.cars and rng.random() < 0.5,
            )

    def _make_job(self, name):
        rng = self.rng
        over_shares = self.in_turn or rng.random() < 0.5
        paths = range(rng.choice([1, 1, 1, 2, 3]))
        shared = [path for path in paths if over_shares and (path == 0 or rng.random() < 0.5)]
        own = [path for path in paths if path not in shared and not self.in_turn]
        if len(own) == 1 and shared and rng.random() < 0.5:
            own, shared = shared[:1], sorted(shared[1:] + own)

        def files(car, paths, most):
            splits = partial(rng.randint, 0 if rng.random() < 0.2 else 1, most)
            return made_up_files(car, paths, splits=splits, records=partial(rng.randint, 0, 2))

        spec = self._make_spec(name, shares=SHARES if shared else (), has_splits=bool(own))
        job = MadeUpJob(spec, {OWN: files(OWN, own, 3 if shared else 12 // len(own or [0]))})
        job.files |= {car: files(car, shared, 3) for car in self.holders}
        job.shared_paths = {path: f"fleet://trips/{path}" for path in shared}
        job.reducers = rng.randint(1, 3)
        job.length = rng.choice([0.02, 0.2] if self.in_turn else [0.02, 0.3, 0.8])
        job.length = 30 if self.too_brief else job.length
        job.is_random = rng.random() < 0.6
        job.prints = rng.random() < 0.2
        job.padding = rng.choice([0, 0, 100])
        job.slow_inputs = rng.choice([0, 1])
        self._spoil(job)
        return job

    def _make_spec(self, name, *, shares, has_splits):
        rng = self.rng
        count = rng.choice([1, 1, 2, 3])
        per_car = rng.randrange(count)
        wait = (
            self.storm + _RECOVERY + (len(self.cars) * (_TURN + limits.LATE) if self.in_turn else 0)
        )
        if self.too_brief or rng.random() < 0.1:
            wait = rng.choice([1, 4, 10])
            self.excuses.hurried.add(name)
        return JobSpec(
            steps=tuple(
                StepSpec(per_car=n < per_car, combines=rng.random() < 0.4) for n in range(count)
            ),
            shares=("trps",) if shares and rng.random() < 0.02 else shares,
            has_splits=has_splits,
            remote=True,
            task_timeout=100 if self.too_brief else 4,
            skips=rng.choice([0, 0, 0, 1, 100]),
            wait=wait,
            partial=rng.random() < 0.4,
        )

    def _spoil(self, job):
        """Give some jobs bad records or bad functions."""
        rng = self.rng
        records = job.records(job.files)
        if job.spec.skips:
            cause = rng.choice([Cause.RAISED, Cause.DIED, Cause.LIMIT])
            job.bad = {record: cause for record in records if rng.random() < 0.12}
        elif (draw := rng.random()) < 0.12:
            causes = [
                Cause.RAISED,
                Cause.RAISED,
                Cause.INPUT,
                Cause.DIED,
                Cause.LIMIT,
                Cause.PROGRAM,
            ]
            cause = rng.choice(causes)
            job.bad = {record: cause for record in records if rng.random() < 0.3}
        elif draw < 0.16:
            job.reduce_fails = rng.choice([Cause.RAISED, Cause.PROGRAM])
        elif draw < 0.35:
            job.deaths = 0.1
        elif draw < 0.45 and not self.in_turn:
            job.hangs = 1

    # The machines

    def start(self, name):
        if name in self.world.machines or name in self.gone:
            return
        self.world.trace("START", name)
        if name in self.cars:
            CarHost(
                self.world,
                self.cars[name],
                jobs=self.jobs,
                leads=self.leads,
                compress=self.compress,
            )
        elif name == "broker":
            BrokerHost(self.world, name, self.disks[name]).serve()
        else:
            StandbyHost(self.world, name, self.disks[name])

    def switch_off(self, name):
        if host := self.world.machines.get(name):
            host.switch_off()

    def _next_turn(self, number):
        """No two cars are ever in range together. The one that leaves may drive on for a while."""
        names = [name for name in self.cars if name not in self.gone]
        arriving = names[number % len(names)]
        for name in sorted(self.cars.keys() - self.world.out_of_range - {arriving}):
            if self.too_brief or self.rng.random() < 0.6:
                self.switch_off(name)
        self.world.out_of_range = self.cars.keys() - {arriving}
        self.world.trace("TURN", arriving)
        self.start(arriving)
        self.world.after(_TURN, self._next_turn, number + 1)

    def _heal(self):
        world = self.world
        world.trace("HEAL")
        self.healed = True
        world.loss = world.echo = world.lag = 0
        world.cuts.clear()
        self.client.store.full = False
        for disk in self.disks.values():
            disk.full = False
        for car in self.cars.values():
            car.slowness = 1
            car.disk_full = False
            car.mounted = car.mounted or car.name not in self.excuses.cars
        for name, host in world.machines.items():
            host.frozen_until = 0
            if name in self.cars:
                host.store.full = False
        for name in [*self.disks, *([] if self.in_turn else self.cars)]:
            self.start(name)

    # The plot

    def play(self):
        """Gives how each job ended."""
        with limits_of(self.limits):
            self._begin()
            self._run_jobs()
            for name, ended in self.client.ends.items():
                oracle.judge(
                    name, self.jobs[name], ended, holders=self.holders, excuses=self.excuses
                )
            assert self.world.run_until(self._is_clean, self.world.now + 150), list(
                self._leftovers()
            )
        return [ended.end for ended in self.client.ends.values()]

    def _begin(self):
        world = self.world
        rng = self.rng
        world.loss, world.echo, world.lag = (rng.choice([0, 0, 0.02, 0.15]) for _ in range(3))
        for name in self.disks:
            self.start(name)
        for name in [] if self.in_turn else self.cars:
            world.after(
                rng.random() * self.storm if name in self.newcomers else 0, self.start, name
            )
        if self.in_turn:
            self._next_turn(0)
        for name in self.jobs:
            world.after(rng.random() * 2, self._submit, name)
        mishaps = self._mishaps()
        for _ in range(rng.randint(0, mishaps.most)):
            world.after(rng.random() * self.storm, mishaps.one)
        world.after(self.storm, self._heal)

    def _submit(self, name):
        self.client.wake(self.client.submit, name)

    def _mishaps(self):
        return Mishaps(self)

    def _run_jobs(self):
        def are_over():
            return self.healed and (
                len(self.client.ends) == len(self.jobs) or not self.client.alive
            )

        # A car that stays, and has been slowed, takes many minutes over each of the long tasks.
        horizon = 5000 if self.too_brief else 900
        assert self.world.run_until(are_over, horizon), "the jobs never ended"

    def _is_clean(self):
        return not any(self._leftovers())

    def _leftovers(self):
        """A car that is away is looked at when it returns, since it has heard nothing."""
        machines = self.world.machines
        for name in self.disks:
            if (host := machines.get(name)) and host.core:
                yield host.core.state.jobs
                yield host.rank  # A standby has stood down.
        if self.client.alive:
            yield self.client.core.endings
            yield self.client.store.jobs
        for name, car in self.cars.items():
            if name not in self.gone:
                yield car.journals
                if host := machines.get(name):
                    yield from (
                        host.core.jobs,
                        host.core.untold.outcomes,
                        host.running,
                        host.store.jobs,
                    )
                    yield from (host.core.transfers.sent, not host.core.transfers.idle)
                    yield host.store._in_memory
