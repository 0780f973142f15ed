"""Judge how a job ended. A result must be exact, and an error or a missing car must be deserved."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.sim.jobs import KEYS, OWN, file_of, lines_of
from zmr.errors import Cancelled, ClusterError, TaskError
from zmr.protocol.messages import Summary
from zmr.protocol.model import Cause


@dataclass(kw_only=True)
class Excuses:
    """What a story has done that a job can't be expected to get over."""

    cars: set = field(default_factory=set)  # gone for good, removed, out of disk or without a share
    disk_filled: bool = False
    cancelled: set = field(default_factory=set)  # jobs
    owners_copy: bool = False  # The client's disk was damaged or full.
    hurried: set = field(default_factory=set)  # jobs whose `wait` is shorter than some mishap
    # Where cars take turns, one may be too short for all of a job's steps over the fleet. These
    # are then the attempts that were ordered, by job and task.
    orders: dict = field(default_factory=dict)
    optional: set = field(default_factory=set)  # cars that a job may not know of


def judge(name, job, ended, *, holders, excuses):
    """`holders` are all the cars that have had the share."""
    if isinstance(ended.end, Summary):
        _check_cars(name, job, ended.end, holders=holders, excuses=excuses)
        check_result(job, ended.end, ended.results)
    else:
        assert _is_deserved(name, job, ended.end, holders=holders, excuses=excuses), repr(ended.end)


def _check_cars(name, job, summary, *, holders, excuses):
    named = {*summary.cars, *summary.missing}
    expected = set(holders) if job.spec.shares else set()
    assert expected - excuses.optional <= named <= expected, "a car is left out unnamed"
    assert set(summary.missing).isdisjoint(summary.cars)
    assert job.spec.partial or not summary.missing
    assert summary.cars or not job.spec.shares
    if name not in excuses.hurried:
        assert set(summary.missing) <= excuses.cars, "a car is missing that the job could have had"


def check_result(job, summary, results):
    records = job.records([OWN, *summary.cars])
    good = [record for record in records if record not in job.bad]
    found = defaultdict(list)
    stamps = defaultdict(set)
    for line in (line for local in results for line in lines_of(local)):
        found[line.key].append(line.record)
        marks = [mark.split("=") for mark in line.trail.split(",")]
        for task, stamp in marks:
            stamps[task].add(stamp)
        _check_where_it_went(job, line.record, [task.partition(".")[0] for task, _ in marks[1:]])

    if len(job.spec.steps) > 1 or job.spec.steps[0].combines:  # Values may then come in any order.
        found = {key: sorted(values) for key, values in found.items()}
        good.sort()
    assert found == {key: good for key in range(KEYS) if good}, "not the plain loop's result"
    assert all(len(versions) == 1 for versions in stamps.values()), "a task counts in two versions"

    skipped = sorted(record.where for record in summary.skipped)
    assert skipped == sorted(record for record in records if record in job.bad)
    assert not _must_fail(job, records), "it should have failed"
    assert summary.counters.get("records", 0) == summary.stats.records == len(good)
    later = [amount for name, amount in summary.counters.items() if name != "records"]
    assert later == [KEYS * len(good)] * (2 * len(job.spec.steps) - 1 if good else 0)
    for car, tally in summary.cars.items():
        assert tally.records == len(set(job.records([car])) - job.bad.keys())


def _check_where_it_went(job, record, places):
    """Nothing leaves a car before the map that follows its last step of its own."""
    car = record.partition("/")[0]
    on_its_car = 0 if car == OWN else 2 * job.spec.first_fleet_step + 1
    assert places == [car] * on_its_car + ["fleet"] * (2 * len(job.spec.steps) - on_its_car)


def _must_fail(job, records):
    bad = [record for record in records if record in job.bad]
    if job.reduce_fails is not None and len(bad) < len(records):
        return True
    return len(bad) > job.spec.skips or bool(_mostly_bad_files(job, records))


def _mostly_bad_files(job, records):
    bad = Counter(file_of(record) for record in records if record in job.bad)
    good = Counter(file_of(record) for record in records if record not in job.bad)
    return {file for file in bad if bad[file] > max(good[file], 1)}


def _is_deserved(name, job, error, *, holders, excuses):
    said = str(error)
    everything = job.records(job.files)
    if isinstance(error, Cancelled):
        return name in excuses.cancelled
    of_its_disk = "machine can't store|was damaged on this|an input was replaced|--disk"
    if excuses.owners_copy and re.search(of_its_disk, said):
        return True
    if "the reduce is bad" in said:
        return job.reduce_fails is not None
    if "bad records; the last" in said:
        return len(job.bad) > job.spec.skips > 0
    if "too many to skip" in said:
        return said.partition(":")[0] in _mostly_bad_files(job, everything)
    if "it is bad" in said:
        where = error.where if isinstance(error, TaskError) else said.partition(":")[0]
        first = next(r for r in everything if r in job.bad and file_of(r) == file_of(where))
        impure = job.bad[where] is Cause.PROGRAM
        return not job.spec.skips and (where == first or impure)
    if "no file on any car" in said:
        known = set(holders) - excuses.optional
        return any(all(path not in job.files[car] for car in known) for path in job.shared_paths)
    if "no car shares" in said:
        return job.spec.shares != ("trips",) or set(holders) <= excuses.optional
    return isinstance(error, ClusterError) and _lacked_cars(name, job, said, holders, excuses)


def _lacked_cars(name, job, said, holders, excuses):
    if name in excuses.hurried:
        return True
    if lost := re.search(r"too soon: ((?:map|reduce).*) was lost (\d+) times", said):
        return len(excuses.orders.get((name, lost[1]), ())) >= int(lost[2])
    if "no car gave its part" in said:
        return set(holders) - excuses.optional <= excuses.cars
    if re.search("stayed away|holds data but", said):
        named = set(re.findall(r"car\d", re.split("stayed away|holds data but", said)[0]))
        return bool(named) and named <= excuses.cars and not job.spec.partial
    return excuses.disk_filled and bool(re.search("no worker can run|no worker came", said))
