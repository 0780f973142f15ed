"""Running sums over a stage's outputs, so that a look at a job costs the same at any size."""

from collections.abc import Iterable, Mapping

from zmr.protocol import limits
from zmr.protocol.impurity import Fills
from zmr.protocol.model import Outcome, Skipped, TaskId


class Totals:
    def __init__(self) -> None:
        self.outputs = 0
        self.records = 0
        self.bytes_read = 0
        self.bytes_written = 0
        self.skipped = 0
        # These are of the outputs that are cars' parts, and of the tasks that went into them.
        self.parts = 0
        self.part_maps = 0
        self.part_reduces = 0
        self.part_attempts = 0
        self.part_retries = 0
        self.part_records = 0
        self.part_bytes_read = 0
        # Floats have had outputs added and taken away here, so a result adds them up afresh.
        self.counters: dict[str, int | float] = {}
        self.skipped_by_task: dict[TaskId, list[Skipped]] = {}
        self.fills = Fills()

    def add(self, output: Outcome) -> None:
        self._count(output, sign=1)
        self.fills.add(output.tally.filled)
        if output.tally.skipped:
            self.skipped_by_task[output.task] = output.tally.skipped

    def subtract(self, output: Outcome) -> None:
        self._count(output, sign=-1)
        self.skipped_by_task.pop(output.task, None)

    def _count(self, output: Outcome, *, sign: int) -> None:
        tally = output.tally
        self.outputs += sign
        self.records += sign * tally.records
        self.bytes_read += sign * tally.read
        self.bytes_written += sign * sum([blob.size for blob in output.blobs])
        self.skipped += sign * len(tally.skipped)
        for name, amount in tally.counters.items():
            self.counters[name] = self.counters.get(name, 0) + sign * amount
        if part := output.part:
            self.parts += sign
            self.part_maps += sign * part.maps
            self.part_reduces += sign * part.reduces
            self.part_attempts += sign * part.attempts
            self.part_retries += sign * part.retries
            self.part_records += sign * tally.records
            self.part_bytes_read += sign * tally.read


def add_counters(many: Iterable[Mapping[str, int | float]]) -> dict[str, int | float]:
    """In order of name. A sum that is too large for a message becomes a float."""
    sums: dict[str, int | float] = {}
    for counters in many:
        for name, amount in counters.items():
            sums[name] = sums.get(name, 0) + amount
    return {
        name: amount if abs(amount) < limits.MAX_COUNT else float(amount)
        for name, amount in sorted(sums.items())
    }


def capped(count: int) -> int:
    """A worker may claim any figure, but their sum must still fit in a message."""
    return max(0, min(count, limits.MAX_COUNT))
