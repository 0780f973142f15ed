"""One try at a task, and the index of which worker has which."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from zmr.protocol.model import Assignment, JobId, NodeId, Phase, TaskId, TaskKind


class Fate(StrEnum):
    """How an attempt ended."""

    FINISHED = "finished"
    FAILED = "failed"
    STOPPED = "stopped"  # Its worker has to be told.
    LOST = "lost"


class Purpose(StrEnum):
    FIRST = ""
    RETRY = "retry"
    BACKUP = "backup"
    MOVE = "move"  # It takes over from one that was still waiting for a slot.


@dataclass(eq=False, slots=True, kw_only=True)
class Attempt:
    id: int
    job: JobId
    task: TaskId
    worker: NodeId
    worker_name: str
    input_version: int = 0
    purpose: Purpose = Purpose.FIRST
    assigned_at: float
    order: Assignment | None = None  # It is kept until the worker shows that it has it.
    careful: bool = False  # It knows of earlier failures, and goes record by record.
    input_size: int = 0
    weight: int = 0  # to compare it with others of its stage
    holders: frozenset[NodeId] = frozenset()  # of its inputs
    phase: Phase = Phase.FETCHING
    phase_began: float
    reported_at: float = 0
    done: float = 0  # of this phase
    advanced_at: float  # when `done` last grew
    fate: Fate | None = None
    seconds: float | None = None  # that it ran, if its worker said


_NONE: dict[int, Attempt] = {}


class AttemptIndex:
    """The attempts of all jobs, by worker. Only `ScheduledJob` adds and removes them."""

    def __init__(self) -> None:
        self.started: list[Attempt] = []  # These two are for the scheduler's user to empty.
        self.ended: list[Attempt] = []
        self._by_worker: dict[NodeId, dict[int, Attempt]] = {}
        self._parts: dict[NodeId, set[JobId]] = {}
        self._load: dict[NodeId, int] = {}

    def on(self, worker: NodeId) -> Mapping[int, Attempt]:
        return self._by_worker.get(worker, _NONE)

    def parts_on(self, worker: NodeId) -> Collection[JobId]:
        return self._parts.get(worker, ())

    def load(self, worker: NodeId) -> int:
        """A part takes no slot here. The car itself shares its slots between jobs."""
        return self._load.get(worker, 0)

    def add(self, attempt: Attempt) -> None:
        self._by_worker.setdefault(attempt.worker, {})[attempt.id] = attempt
        if attempt.task.kind is TaskKind.PART:
            self._parts.setdefault(attempt.worker, set()).add(attempt.job)
        else:
            self._load[attempt.worker] = self.load(attempt.worker) + 1
        if attempt.order:
            self.started.append(attempt)

    def remove(self, attempt: Attempt) -> None:
        del self._by_worker[attempt.worker][attempt.id]
        if not self._by_worker[attempt.worker]:
            del self._by_worker[attempt.worker]
        if attempt.task.kind is TaskKind.PART:
            self._parts[attempt.worker].remove(attempt.job)
        else:
            self._load[attempt.worker] -= 1
        self.ended.append(attempt)

    def __iter__(self) -> Iterator[Attempt]:
        for attempts in self._by_worker.values():
            yield from attempts.values()

    def check(self) -> None:
        for worker, load in self._load.items():
            assert load == len(self.on(worker)) - len(self.parts_on(worker))
