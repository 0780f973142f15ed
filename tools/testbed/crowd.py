"""A large fleet that is mostly off. Those that are off are only written into the broker's files."""

import os
import random
import time
from contextlib import closing, contextmanager
from unittest import mock

from msgspec.structs import replace

import zmr
from zmr.core.broker.sightings import Sighting
from zmr.core.keeper.job import JOB
from zmr.daemons.broker_database import BrokerDatabase, StatusNews
from zmr.daemons.keeper_database import KeeperDatabase
from zmr.protocol.archive import JobRecord, PartRecord
from zmr.protocol.status import Absence

MODELS = ["van", "truck", "taxi"]
DEPOTS = ["north", "south", "harbour", "airport"]
_AGE = 3 * 86_400  # of the jobs
_QUESTIONS = ["load", "speed", "braking", "idling", "battery"]


@contextmanager
def brokers_files(fleet):
    """The broker's database and the keeper's. The broker is stopped meanwhile."""
    fleet.stop("broker")
    home = fleet.folder / "broker/home"
    with (
        mock.patch.dict(os.environ, ZMR_HOME=str(home)),
        closing(BrokerDatabase()) as state,
        closing(KeeperDatabase(home / "broker/keeper")) as archive,
    ):
        archive._db.execute("PRAGMA synchronous = OFF")  # There are thousands of parts to write.
        yield state, archive
    fleet.broker()


def _labels(number):
    return {"model": MODELS[number % len(MODELS)], "depot": DEPOTS[number % len(DEPOTS)]}


def mostly_off(fleet, *, on, off, jobs):
    """Start a fleet with standing jobs. About two thirds of the absent cars have answered."""
    (trips := fleet.folder / "trips").mkdir(parents=True)
    (trips / "monday.log").write_text("one line")
    fleet.broker()
    for first in range(0, on, 10):
        numbers = range(first, min(first + 10, on))
        for number in numbers:
            labels = [f"--label={key}={value}" for key, value in _labels(number).items()]
            fleet.worker(f"car{number}", f"--share=trips={trips}", *labels)
        fleet.joined(*(f"car{number}" for number in numbers))
    with fleet.connect() as cluster:
        for number in range(jobs):
            zmr.submit(
                lambda line: [(word, 1) for word in line.split()],
                zmr.agg.sum,
                zmr.lines("fleet://trips"),
                cluster=cluster,
                name=f"{_QUESTIONS[number % len(_QUESTIONS)]} {number + 1}",
                detach=True,
                every=86_400,
            ).result()
        with brokers_files(fleet) as (state, archive):
            cars = _add_cars(state, range(on, on + off))
            _add_parts(archive, cars)
        while not _has_settled(cluster.status(), on=on, jobs=jobs):
            time.sleep(0.2)


def _has_settled(status, *, on, jobs):
    idle = sum(worker.state == "idle" for worker in status.workers)
    return idle == on and sum(job.is_kept and not job.phase for job in status.jobs) == jobs


def _add_cars(state, numbers):
    """Gives when each was last seen."""
    rng = random.Random(0)
    model = next(iter(state.members().values()))
    members = {}
    sightings = {}
    for number in numbers:
        key = f"{number:064x}"
        members[key] = replace(model, name=f"car{number}", labels=_labels(number))
        has_failed = number % 300 == 0
        sightings[key] = Sighting(
            time=time.time() - rng.expovariate(1 / _AGE),
            absence=Absence.FAILED
            if has_failed
            else rng.choice([Absence.OFF] * 4 + [Absence.LEFT]),
            held=["reduce 2 of job 5f0c11aa90"] if has_failed else [],
            route="relay",
            behind_nat=True,
            python="3.11",
            sandbox="landlock+seccomp",
        )
    state.save_members(members)
    state.save_status(StatusNews(sightings=sightings, jobs={}, forgotten=set()))
    return {key: seen.time for key, seen in sightings.items()}


def _add_parts(archive, last_seen):
    """Each car that has been seen since a job began has a copy of a real car's part."""
    records = archive.records()
    parts = {job: record for job, record in records if isinstance(record, PartRecord)}
    began = time.time() - _AGE
    for job, record in records:
        if not isinstance(record, JobRecord):
            continue
        archive.put(job, JOB, replace(record, started=began, asked_at=began), None)
        part = parts[job]
        contents = archive.blobs(job, part.car)
        for car, seen in last_seen.items():
            if seen > began:
                first_seen = began + (seen - began) * random.Random(car).random() ** 2
                latest = replace(part.round, as_of=seen)
                copy = replace(part, car=car, round=latest, answered_at=first_seen)
                archive.put(job, car, copy, contents)
