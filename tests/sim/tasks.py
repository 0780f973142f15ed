"""Made-up jobs whose results show exactly which version of each map they were made from."""

from collections import defaultdict
from itertools import islice

from msgspec import msgpack

from zmr.protocol.model import Cause, Fault, JobSpec, Tally, TaskKind
from zmr.protocol.tasks import TaskResult
from zmr.store import blobs

KEYS = 5


class Job:
    """Each record goes to every key, stamped with a number that its map may draw at random."""

    def __init__(self, rng, cars):
        self.reducers = rng.randint(1, 4)
        self.random = rng.random() < 0.6
        self.padding = rng.choice([0, 150])
        self.length = rng.choice([0.02, 0.3, 1.0])
        shared, partial, skipping = (rng.random() < odds for odds in (0.35, 0.4, 0.25))
        self.spec = JobSpec(remote=True, task_timeout=5, skips=100 * skipping, wait=1000)
        self.spec.merge = rng.random() < 0.5
        if shared:
            self.spec.shares, self.spec.partial = ("trips",), partial
            self.spec.wait = 6 if partial else 1000
        self.splits = {
            car: [
                [f"{car}/{split}/{record}" for record in range(rng.randint(0, 2))]
                for split in range(rng.randint(0, 5 if shared else 16))
            ]
            for car in (cars if shared else [""])
        }
        records = [record for splits in self.splits.values() for s in splits for record in s]
        self.poison = {record for record in records if skipping and rng.random() < 0.1}
        self.poisoning = rng.choice([Cause.DIED, Cause.LIMIT])
        self.deaths = rng.choice([0, 0, 0.1]) * (not skipping)
        self.hangs = rng.random() < 0.1 and not skipping

    def seconds(self, rng):
        if self.hangs and rng.random() < 0.2:
            self.hangs = False
            return 1e6
        return self.length * rng.uniform(0.5, 1.5)


def _blob(value):
    return blobs.hold([msgpack.encode(value)]) if value else blobs.EMPTY


def perform(job, worker, start, rng):
    order = start.order
    for held in start.inputs:
        if not blobs.intact(held):
            return TaskResult([], Tally(), Fault(Cause.DAMAGED, "damaged", digest=held.blob.digest))
    if rng.random() < job.deaths:
        return TaskResult([], Tally(), Fault(Cause.DIED, "by chance"))
    inputs = [msgpack.decode(held.extents[0]) for held in start.inputs]
    if order.task.kind is TaskKind.SURVEY:
        return TaskResult([blobs.hold([msgpack.encode(job.splits[worker])])], Tally())
    if order.task.kind is TaskKind.REDUCE:
        return TaskResult([_blob([pair for pairs in inputs for pair in pairs])], Tally())
    if order.task.kind is TaskKind.MERGE:
        rest = iter(inputs)
        merged = [
            [pair for pairs in islice(rest, count) for pair in pairs] for count in order.counts
        ]
        return TaskResult(list(map(_blob, merged)), Tally())
    tally, stamp = Tally(), rng.getrandbits(30) * job.random
    partitions = [[] for _ in range(order.reducers)]
    for position, record in enumerate(inputs[0]):
        if position in order.skip:
            tally.skipped.append(order.skip[position])
        elif record in job.poison:
            where, at = (record, position) if order.careful else ("", None)
            return TaskResult([], Tally(), Fault(job.poisoning, "poison", where, position=at))
        else:
            tally.counters["records"] = tally.counters.get("records", 0) + 1
            for key in range(KEYS):
                partitions[key % order.reducers].append([key, record, stamp, "." * job.padding])
    return TaskResult(list(map(_blob, partitions)), tally)


def check(job, summary, results):
    assert job.spec.partial or not summary.missing
    splits = [
        s for car in sorted(job.splits) if car not in summary.missing for s in job.splits[car]
    ]
    records = [record for split in splits for record in split]
    good = [record for record in records if record not in job.poison]
    found, stamps = defaultdict(list), defaultdict(set)
    for held in results:
        for key, record, stamp, _ in msgpack.decode(held.extents[0]) if held.blob.size else ():
            found[key].append(record)
            stamps[record.rpartition("/")[0]].add(stamp)
    if job.spec.merge:  # with a combiner, values come in any order
        found, good = {key: sorted(records) for key, records in found.items()}, sorted(good)
    assert found == {key: good for key in range(KEYS) if good}, "not the plain loop's result"
    assert all(len(versions) == 1 for versions in stamps.values()), "a map counts in two versions"
    assert [skip.where for skip in summary.skipped] == [r for r in records if r in job.poison]
    assert summary.counters.get("records", 0) == len(good)
