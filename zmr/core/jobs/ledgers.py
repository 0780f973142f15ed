"""What a job has been through: its failures and setbacks, and what its attempts have cost."""

import math
from collections import Counter, deque
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from zmr.core.jobs.attempts import Attempt, Purpose
from zmr.core.jobs.failures import Failure, FailureHistory
from zmr.core.nodes import Node
from zmr.protocol import limits
from zmr.protocol.model import NodeId, Outcome, TaskId, TaskKind

_DURATIONS_KEPT = 63
_RECENT_TASKS = 4  # from which the length of the next is guessed


class Trouble:
    def __init__(self) -> None:
        self.histories: dict[TaskId, FailureHistory] = {}
        self.failed: dict[TaskId, Failure] = {}  # the tasks whose tries are used up
        self.dies_by_chance = False  # A task has got past a record at which it once died.
        self.damaged_blobs = Counter[NodeId]()  # by holder
        self.broken_links = 0
        # This grows whenever the job gets further than it has ever been. Redoing lost work doesn't.
        self.progress = 0
        self.setbacks = Counter[TaskId]()  # losses with a worker, since `progress` last grew
        self._furthest: dict[TaskId, float] = {}
        self._results_received = Counter[int]()  # bytes, by the version that they were made from
        self._most_results_received = 0

    def note_progress(self) -> None:
        self.progress += 1
        if self.setbacks:
            self.setbacks.clear()

    def note_reached(self, task: TaskId, seconds: float) -> None:
        """A task has run for so long, or with infinity, to its end. That may be a first."""
        if task.kind is TaskKind.MERGE:
            task = task._replace(number=0)  # Each new try at merging has a new number.
        if seconds > self._furthest.get(task, 0) + limits.TICK:
            self._furthest[task] = seconds
            self.note_progress()

    def note_results_received(self, size: int, *, version: int) -> None:
        """A new version voids the results so far, and fetching as many again is only redoing."""
        self._results_received[version] += size
        if self._results_received[version] > self._most_results_received:
            self._most_results_received = self._results_received[version]
            self.note_progress()

    def note_setbacks(self, tasks: Iterable[TaskId]) -> None:
        self.setbacks.update(tasks)


class Duration(NamedTuple):
    seconds: float
    weight: int


class Usage:
    def __init__(self) -> None:
        self.attempts = 0
        self.retries = 0
        self.backups = 0
        self.bytes_moved = 0
        self.longest_fetch = 0.0
        self.workers: dict[NodeId, str] = {}  # the names of all that have taken part
        self.helpers: dict[NodeId, str] = {}  # those that have run more than their own part
        self._durations: dict[tuple[TaskKind, int], deque[Duration]] = {}
        self._expected: dict[tuple[TaskKind, int], float] = {}

    def note_worker(self, worker: Node, task: TaskId) -> None:
        self.workers[worker.id] = worker.name
        if task.kind is not TaskKind.PART:
            self.helpers[worker.id] = worker.name

    def note_start(self, attempt: Attempt) -> None:
        if attempt.task.kind is TaskKind.PART:
            return  # The car counts its own attempts, and an order that it has already is none.
        self.attempts += 1
        if attempt.purpose is Purpose.RETRY:
            self.retries += 1
        elif attempt.purpose is Purpose.BACKUP:
            self.backups += 1

    def note_finish(self, attempt: Attempt, outcome: Outcome) -> None:
        self.bytes_moved += outcome.fetched
        durations = self.durations(attempt.task)
        durations.append(Duration(outcome.seconds, attempt.weight))
        if len(durations) >= _RECENT_TASKS:
            recent = sum([each.seconds for each in islice(reversed(durations), _RECENT_TASKS)])
            self._expected[attempt.task.kind, attempt.task.step] = recent / _RECENT_TASKS

    def expected_seconds(self, kind: TaskKind, step: int) -> float:
        """For the next such task. Until a few have finished, it may take any time."""
        return self._expected.get((kind, step), math.inf)

    def durations(self, task: TaskId) -> deque[Duration]:
        """Of the latest attempts to finish in that task's stage."""
        stage = task.kind, task.step
        if stage not in self._durations:
            self._durations[stage] = deque(maxlen=_DURATIONS_KEPT)
        return self._durations[stage]
