"""A made-up detached job, whose cars' files change while it stands."""

import math
from copy import copy
from itertools import count

from tests.sim import oracle
from tests.sim.jobs import OWN, MadeUpJob, lines_of
from zmr.core import bundles
from zmr.core.owner import Feed
from zmr.protocol.mail import JobDescription, Question, Request
from zmr.protocol.model import Cause, Fault, TaskKind
from zmr.protocol.tasks import TaskResult
from zmr.store import blobs


class ChangingJob(MadeUpJob):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.past = {car: [] for car in self.files}  # each version of its files, with when it ended
        self._numbers = count(100)

    def handover(self, name):
        """The question that hands it to the keeper, and its bundle."""
        program = blobs.hold([b"the program"])
        feed = Feed(self.reducers, program=[program], splits=self.own_splits(), last=True)
        bundle, index_size = bundles.pack(feed)
        description = JobDescription(
            spec=self.spec,
            reducers=self.reducers,
            program=[program.blob],
            index_size=index_size,
            shared_paths=self.shared_paths,
        )
        return Question(request=Request.KEEP, job=name, description=description), bundle

    def change(self, car, now, rng):
        """Add to, rewrite or delete one of the car's files."""
        files = dict(self.files[car])
        self.past[car].append((self.files[car], now))
        path = rng.choice(list(self.shared_paths))
        new = [f"{car}/{path}/{next(self._numbers)}/0"]
        files[path] = rng.choice([[*files.get(path, []), new], [new], []])
        self.files[car] = {path: file for path, file in files.items() if file}

    def perform(self, start, car, rng):
        result = super().perform(start, car, rng)
        if (
            start.order.task.kind is TaskKind.LIST
            and start.inputs
            and result.outputs == start.inputs
        ):
            result.outputs = []
        return result

    def _first_map(self, start, car, mark):
        split = start.inputs[0]
        if start.reads_shares and blobs.intact(split):
            if split.blob not in [local.blob for _, local in self._splits(car.name, 0)]:
                return TaskResult.failed(Fault(Cause.CHANGED, "a file was replaced"))
            # An output outlives its round, and so its task's number.
            mark = f"{car.name}.{split.blob.digest.hex()}={mark.partition('=')[2]}"
        return super()._first_map(start, car, mark)

    def check_answer(self, summary, results, *, since=-math.inf):
        """Each car's part is its files at some one time, no earlier than `as_of` or `since`.

        Gives the cars whose files have changed since.
        """
        found = {line.record for local in results for line in lines_of(local)}
        found |= {record.where for record in summary.skipped}
        then = copy(self)
        then.files = {OWN: self.files.get(OWN, {})}
        behind = set()
        for car, tally in summary.cars.items():
            its_own = {record for record in found if record.startswith(f"{car}/")}
            versions = [*self.past[car], (self.files[car], math.inf)]
            fitting = [(files, end) for files, end in versions if _records(files) == its_own]
            assert fitting, f"{car} never had just those records"
            then.files[car], end = fitting[-1]
            assert end >= max(tally.as_of, since) - 1e-6, f"{car}'s part is older than it should be"
            if end < math.inf:
                behind.add(car)
        oracle.check_result(then, summary, results)
        return behind


def _records(files):
    return {record for file in files.values() for split in file for record in split}
