"""A fleet to which nothing happens but what a test does."""

from tests.sim import oracle
from tests.sim.brokers import BrokerDisk, BrokerHost
from tests.sim.cars import Car, CarHost
from tests.sim.clients import ClientHost
from tests.sim.jobs import OWN, MadeUpJob, made_up_files
from tests.sim.world import World
from zmr.protocol.messages import Member, Role, Summary
from zmr.protocol.model import Address, JobSpec

SHARES = ("trips",)


class CalmFleet:
    def __init__(self, cars, *, seed=0, slots=1, checking=True):
        """The cars are enrolled, and all are off."""
        self.world = World(seed, checking=checking)
        names = [f"car{number:04}" for number in range(cars)]
        self.cars = {name: Car(name, slots=slots, shares=SHARES) for name in names}
        members = {
            name: Member(role=Role.WORKER, name=name, shares=SHARES, address=Address(name, 0))
            for name in names
        }
        self.jobs = {}
        self.broker = BrokerHost(self.world, "broker", BrokerDisk(members)).serve()
        self.client = ClientHost(self.world, jobs=self.jobs, leads=["broker"])

    def start(self, *names):
        for name in names:
            CarHost(self.world, self.cars[name], jobs=self.jobs, leads=["broker"])

    def over_shares(self, *, splits, **spec):
        """`splits` gives how many the next car has."""
        files = {
            car: made_up_files(car, [0], splits=splits, records=lambda: 1) for car in self.cars
        }
        return MadeUpJob(JobSpec(shares=SHARES, has_splits=False, remote=True, **spec), files)

    def over_items(self, count, **spec):
        files = {OWN: made_up_files(OWN, [0], splits=lambda: count, records=lambda: 1)}
        return MadeUpJob(JobSpec(remote=True, **spec), files)

    def submit(self, job):
        name = f"a{len(self.jobs)}"
        self.jobs[name] = job
        self.client.wake(self.client.submit, name)
        return name

    def wait(self, seconds):
        self.world.run_until(lambda: False, self.world.now + seconds)

    def result(self, name, *, within=1000):
        """The summary of a job, whose result must be exact."""
        assert self.world.run_until(lambda: name in self.client.ends, self.world.now + within)
        _, summary, results = self.client.ends[name]
        assert isinstance(summary, Summary), summary
        oracle.check_result(self.jobs[name], summary, results)
        return summary
