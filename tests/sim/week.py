"""A large fleet that is mostly off, and one job over its shares.

Each car makes a short trip now and then. It is in range for one stretch of most trips, and every
trip ends with the worker stopped, killed or without power. A car's maps take longer than a contact.
"""

from msgspec import msgpack

from tests.sim.calm import CalmFleet
from zmr.protocol.journal import JournalEntry, TaskFinished
from zmr.protocol.model import TaskKind
from zmr.store import blobs

HOUR = 3600
_SHORTEST_CONTACT = 8  # seconds


class Week:
    def __init__(self, *, cars=1000, between_trips=12 * HOUR, seed=0):
        self.fleet = CalmFleet(cars, seed=seed, checking=False)
        self.world = self.fleet.world
        self.rng = self.world.rng
        self.between_trips = between_trips
        self.trips = 0
        self.prompt = set()  # cars that were in by the end of their first contact after their maps
        self.late = set()  # and those that were not
        self.job = self.fleet.over_shares(
            splits=lambda: self.rng.randint(1, 4), wait=20 * between_trips
        )
        self.job.seconds = self._seconds

    def _seconds(self, task, rng):
        return rng.uniform(4, 12) if task.kind is TaskKind.MAP else 0.2

    def play(self):
        self.name = self.fleet.submit(self.job)
        self.world.out_of_range = set(self.fleet.cars)
        for car in self.fleet.cars.values():
            self._park(car)
        return self.fleet.result(self.name, within=100 * self.between_trips)

    def _park(self, car):
        self.world.after(self.rng.expovariate(1 / self.between_trips), self._drive, car)

    def _drive(self, car):
        rng = self.rng
        self.trips += 1
        self.fleet.start(car.name)
        before = rng.uniform(0, 10)
        contact = rng.uniform(_SHORTEST_CONTACT, 15)
        if rng.random() < 0.8:
            self.world.after(before, self._come_into_range, car, contact)
        self.world.after(before + contact + rng.uniform(0.01, 10), self._switch_off, car)

    def _come_into_range(self, car, seconds):
        self.world.out_of_range.discard(car.name)
        self.world.after(seconds, self._leave_range, car, self._has_mapped(car))

    def _has_mapped(self, car):
        """An output that a power cut has torn doesn't count."""
        entries = (
            msgpack.decode(data, type=JournalEntry) for _, data in car.journals.get(self.name, [])
        )
        latest = {each.outcome.task: each for each in entries if isinstance(each, TaskFinished)}
        whole = [task for task, each in latest.items() if all(map(blobs.intact, each.outputs))]
        return sum(task.kind is TaskKind.MAP for task in whole) == len(self.job.files[car.name][0])

    def _leave_range(self, car, had_mapped):
        self.world.out_of_range.add(car.name)
        owned = self.fleet.client.core.jobs.get(self.name)
        is_in = owned is None or car.name in owned.parts
        if is_in and car.name not in self.late:
            self.prompt.add(car.name)
        elif had_mapped:
            self.late.add(car.name)

    def _switch_off(self, car):
        self.world.machines[car.name].switch_off()
        self._park(car)
