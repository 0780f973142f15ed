"""Made-up jobs, whose results show exactly which version of which task they were made from.

A blob is lines of `key record trail`, so blobs can be laid end to end as real ones can. A job's
first maps send each record to every key. Later tasks pass each line on, and add to its trail their
own name and a stamp, which a job that draws random numbers draws anew for every attempt.
"""

from itertools import islice
from typing import NamedTuple
from zlib import crc32

from msgspec import msgpack

from zmr.protocol.model import Cause, Fault, FileTally, Skipped, Split, Tally, TaskKind
from zmr.protocol.tasks import ListedSplit, Listing, TaskResult
from zmr.store import blobs

KEYS = 4
OWN = "owner"  # stands for the car of the owner's own inputs


class Line(NamedTuple):
    key: int
    record: str  # car/path/split/number
    trail: str


def lines_of(local):
    rows = (text.split() for text in blobs.read_all(local).decode().splitlines())
    return [Line(int(key), record, trail) for key, record, trail, *_ in rows]


def file_of(record):
    """Each car has one file at each path."""
    return record.rsplit("/", 2)[0]


class MadeUpJob:
    """It is plain until a story or a test sets some of its attributes."""

    def __init__(self, spec, files, *, reducers=2):
        """`files[car][path]` is a list of splits, each a list of records."""
        self.spec = spec
        self.files = files
        self.reducers = reducers
        self.shared_paths = {}
        self.length = 0.02  # seconds for a task, on average
        self.is_random = False
        self.prints = False
        self.padding = 0
        self.slow_inputs = 0.0
        self.deaths = 0.0  # the chance that a process dies for no reason
        self.hangs = 0  # how many more times a task may
        self.bad = {}  # record to the `Cause` with which it always fails
        self.reduce_fails = None  # a `Cause`

    def seconds(self, task, rng):
        if self.hangs and rng.random() < 0.2:
            self.hangs -= 1
            return 1e6
        brief = task.kind in (TaskKind.LIST, TaskKind.PACK)
        return self.length * rng.uniform(0.5, 1.5) * (0.1 if brief else 1)

    def records(self, cars):
        """In the order of the input."""
        splits = [
            (path, car, split)
            for car in cars
            for path, file in self.files.get(car, {}).items()
            for split in file
        ]
        return [record for *_, split in sorted(splits, key=lambda s: s[:2]) for record in split]

    def own_splits(self):
        return self._splits(OWN, generation=0)

    def _splits(self, car, generation):
        made = []
        for path, file in sorted(self.files.get(car, {}).items()):
            for number, records in enumerate(file):
                local = blobs.hold([msgpack.encode([generation, records])])
                made.append((Split(blob=local.blob, path=path, continues=number > 0), local))
        return made

    def perform(self, start, car, rng):
        """What a task process would answer."""
        order = start.order
        if start.reads_shares and not car.mounted:
            return _failed(Cause.UNMOUNTED, "its disk isn't mounted")
        for local in [*start.program, *start.inputs]:
            if not blobs.intact(local):
                return _failed(Cause.DAMAGED, "damaged", digest=local.blob.digest)
        if self.deaths and rng.random() < self.deaths:
            return _failed(Cause.DIED, "by chance")
        if order.task.kind is TaskKind.LIST:
            return self._list(car)
        if order.task.kind in (TaskKind.MERGE, TaskKind.PACK):
            return self._merge(start)

        on_its_car = order.attempt >= 1 << 61
        name = f"{car.name if on_its_car else 'fleet'}.{'.'.join(map(str, map(int, order.task)))}"
        mark = f"{name}={rng.getrandbits(20) if self.is_random else 0}"
        if order.task.kind is TaskKind.MAP and order.task.step == 0:
            return self._first_map(start, car, mark)
        lines = [
            line._replace(trail=f"{line.trail},{mark}")
            for local in start.inputs
            for line in lines_of(local)
        ]
        tally = Tally(counters={f"{order.task.kind.name} {order.task.step}": len(lines)})
        if order.task.kind is TaskKind.MAP:
            moved = [
                line._replace(key=(line.key + crc32(line.record.encode())) % KEYS) for line in lines
            ]
            return TaskResult(self._dealt(moved, order.partitions), tally)
        if self.reduce_fails is not None:
            return _failed(self.reduce_fails, "the reduce is bad")
        return TaskResult([self._blob(lines)], tally)

    def _list(self, car):
        listed = [
            ListedSplit(split=split, data=blobs.read_all(local))
            for split, local in self._splits(car.name, car.generation)
        ]
        listing = Listing(splits=listed, files=len(self.files.get(car.name, {})))
        return TaskResult([blobs.hold([msgpack.encode(listing)])], Tally())

    def _merge(self, start):
        inputs = iter(start.inputs)
        groups = [list(islice(inputs, size)) for size in start.order.groups]
        joined = [blobs.hold([b"".join(map(blobs.read_all, group))]) for group in groups]
        if start.order.concatenates:
            joined = [local._replace(extents=[]) for local in joined]
        return TaskResult(joined, Tally())

    def _first_map(self, start, car, mark):
        order = start.order
        generation, records = msgpack.decode(blobs.read_all(start.inputs[0]))
        if start.reads_shares and generation != car.generation:
            return _failed(Cause.CHANGED, "a file was replaced")
        tally = Tally()
        lines = []
        for position, record in enumerate(records):
            cause = self.bad.get(record)
            if order.retry and position in order.retry.skip:
                tally.skipped.append(order.retry.skip[position])
            elif cause is Cause.RAISED and order.retry and order.spec.skips:
                tally.skipped.append(Skipped(record, "", "it is bad"))
            elif cause in (Cause.DIED, Cause.LIMIT) and not order.retry:
                return _failed(cause, "it is bad")  # A first attempt doesn't say where.
            elif cause is not None:
                return _failed(cause, "it is bad", where=record, position=position)
            else:
                tally.records += 1
                trail = f"{file_of(record).partition('/')[0]}.files={generation},{mark}"
                lines += [Line(key, record, trail) for key in range(KEYS)]
        tally.counters = {"records": tally.records}
        if order.spec.skips and records:
            first_bad = tally.skipped[0] if tally.skipped else None
            name = file_of(records[0])
            bad = len(tally.skipped)
            tally.files = [FileTally(name=name, good=tally.records, bad=bad, first_bad=first_bad)]
        return TaskResult(self._dealt(lines, order.partitions), tally)

    def _dealt(self, lines, partitions):
        return [
            self._blob([line for line in lines if line.key % partitions == number])
            for number in range(partitions)
        ]

    def _blob(self, lines):
        text = "".join(
            f"{key} {record} {trail} {'.' * self.padding}\n" for key, record, trail in lines
        )
        return blobs.hold([text.encode()]) if text else blobs.EMPTY


def _failed(cause, error, **facts):
    return TaskResult.failed(Fault(cause, error, **facts))


def made_up_files(car, paths, *, splits, records):
    """`splits` and `records` give how many there are in the next file and the next split."""
    return {
        path: [
            [f"{car}/{path}/{split}/{number}" for number in range(records())]
            for split in range(count)
        ]
        for path in paths
        if (count := splits())
    }
