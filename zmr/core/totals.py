"""Running sums over the outputs that count, so that a look at a job costs the same at any size."""

from collections import Counter
from itertools import chain, islice

from zmr.protocol.model import Outcome, Skipped, TaskId, TaskKind

_MOST = 1 << 62  # what a message can carry


class Totals:
    def __init__(self) -> None:
        self.skipped = 0
        self._sums = Counter[tuple[TaskKind, str]]()
        self._counters: dict[str, int | float] = {}
        self._skipping: dict[TaskId, list[Skipped]] = {}

    def add(self, output: Outcome | None, sign: int) -> None:
        if output is None:
            return
        kind, tally = output.task.kind, output.tally
        self._sums[kind, "tasks"] += sign
        self._sums[kind, "records"] += sign * tally.records
        self._sums[kind, "read"] += sign * tally.read
        self._sums[kind, "written"] += sign * sum(blob.size for blob in output.blobs)
        for name, n in tally.counters.items():
            self._counters[name] = self._counters.get(name, 0) + sign * n
        if tally.skipped:
            self.skipped += sign * len(tally.skipped)
            self._skipping[output.task] = tally.skipped if sign > 0 else []

    def sum(self, kind: TaskKind, what: str) -> int:
        return min(self._sums[kind, what], _MOST)

    def counters(self) -> dict[str, int | float]:
        return {k: n if abs(n) < _MOST else float(n) for k, n in sorted(self._counters.items())}

    def examples(self, count: int) -> list[Skipped]:
        return list(islice(chain.from_iterable(self._skipping.values()), count))
