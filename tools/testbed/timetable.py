"""Have a fleet's cars come and go."""

import signal
import subprocess
from contextlib import suppress
from itertools import cycle

WAYS = ["off", "killed", "out-of-range"]


def parse_turns(text):
    """From "car1:6,car2+car3:6,:2", each turn's cars and seconds."""
    turns = (turn.rpartition(":") for turn in text.split(","))
    return [(list(filter(None, cars.split("+"))), float(seconds)) for cars, _, seconds in turns]


class Timetable:
    def __init__(self, fleet, cars, away="off"):
        """`cars` gives each one's options. Being out of range needs namespaces."""
        self._fleet = fleet
        self._cars = cars
        self._away = away
        self._here = set()

    def enrol(self):
        """A job knows only of the cars that have joined once."""
        self._fleet.broker()
        self.only(*self._cars)
        self._fleet.joined(*self._cars)
        return self

    def only(self, *here):
        """The others have gone before any of these comes."""
        fleet = self._fleet
        running = [car for car in self._cars if self._is_running(car)]
        if self._away == "out-of-range":
            self._keep_apart(set(self._cars) - (self._here & set(here)))
            self._keep_apart(set(self._cars) - set(here))
        else:
            for car in set(running).difference(here):
                if self._away == "killed":
                    fleet.signal(car, signal.SIGKILL)
                else:
                    fleet.processes[car].terminate()
                fleet.processes[car].wait()
        self._here = set(here)
        for car in here:
            if car not in running:
                fleet.worker(car, *self._cars[car])

    def follow(self, turns, *, until, kill_broker=False):
        """Over and over, until that process has ended."""
        for here, seconds in cycle(turns):
            self.only(*here)
            if kill_broker and not here:
                self._fleet.restart_broker()
            with suppress(subprocess.TimeoutExpired):
                until.wait(seconds)
                return

    def _keep_apart(self, cars):
        network = self._fleet.network
        network.cut([self._fleet.host(car) for car in cars], list(network.hosts.values()))

    def _is_running(self, car):
        return car in self._fleet.processes and self._fleet.processes[car].poll() is None
