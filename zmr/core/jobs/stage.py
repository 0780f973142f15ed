"""A stage: a set of tasks that can run side by side. This is the only module that moves a task.

(A user's `zmr.stage` is a *step*, which is two of these: its maps, and its reduces.)

                  START                FINISH
       PENDING ──────────▶ RUNNING ──────────▶ FINISHED
        ▲   ▲   INTERRUPT   │   │                 │
        │   └───────────────┘   └─▶ FAILED        │
        │                  GIVE_UP                │
        └─────────────────────────────────────────┘
                           LOSE

A task is PENDING, and in a queue, until an attempt at it starts. It is RUNNING for as long as it
has any attempt; a backup is a second one. If the last of them ends with no output, because it
failed or its worker left, the task is PENDING again.

The first attempt to finish gives the task its *output*, and its worker becomes the *holder*. That
may be an attempt from before the worker was lost, so a PENDING task can finish too. The task stays
FINISHED for as long as the output can be fetched: from the holder, or from the job's owner once it
has been *delivered* there.

A task that loses its holder keeps its `output`, which is only a list of digests. The digests of
all the outputs add up to the stage's *version*. So losing an output changes nothing for later
stages, and making it again changes the version only if the bytes differ. See `job.py` for what
happens then.

FAILED means that the task's tries are used up, and the job will fail. DROPPED, which can follow
any state, means that the job does without the task: the part of a car that stayed away, say.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from enum import IntEnum

from msgspec import msgpack
from xxhash import xxh3_64_intdigest

from zmr.core.jobs.attempts import Attempt
from zmr.core.jobs.totals import Totals
from zmr.protocol import limits
from zmr.protocol.model import NodeId, Outcome, Split, TaskId, TaskKind


class TaskState(IntEnum):
    PENDING = 0
    RUNNING = 1
    FINISHED = 2
    FAILED = 3
    DROPPED = 4


class TaskEvent(IntEnum):
    START = 0
    INTERRUPT = 1
    FINISH = 2
    LOSE = 3
    GIVE_UP = 4
    DROP = 5


TRANSITIONS = {
    (TaskState.PENDING, TaskEvent.START): TaskState.RUNNING,
    (TaskState.PENDING, TaskEvent.FINISH): TaskState.FINISHED,
    (TaskState.PENDING, TaskEvent.DROP): TaskState.DROPPED,
    (TaskState.RUNNING, TaskEvent.START): TaskState.RUNNING,
    (TaskState.RUNNING, TaskEvent.INTERRUPT): TaskState.PENDING,
    (TaskState.RUNNING, TaskEvent.FINISH): TaskState.FINISHED,
    (TaskState.RUNNING, TaskEvent.GIVE_UP): TaskState.FAILED,
    (TaskState.RUNNING, TaskEvent.DROP): TaskState.DROPPED,
    (TaskState.FINISHED, TaskEvent.LOSE): TaskState.PENDING,
    (TaskState.FINISHED, TaskEvent.DROP): TaskState.DROPPED,
    (TaskState.FAILED, TaskEvent.DROP): TaskState.DROPPED,  # a merge whose worker has left
}

ANYWHERE: NodeId = ""  # for a task that any worker may run


@dataclass(eq=False, slots=True, kw_only=True)
class Task:
    id: TaskId
    only_on: NodeId = ANYWHERE  # the worker that has its files, or the maps that it merges
    split: Split | None = None
    state: TaskState = TaskState.PENDING
    attempts: list[Attempt] = field(default_factory=list)
    output: Outcome | None = None
    holder: NodeId = ""
    delivered: bool = False  # It needs no holder: the owner has its output, or that is empty.
    tries: int = 0
    last_worker: NodeId = ""  # Some of its input may still be there.

    @property
    def unfinished(self) -> bool:
        return self.state is TaskState.PENDING or self.state is TaskState.RUNNING

    def can_be_on(self, worker: NodeId) -> bool:
        return self.only_on in (ANYWHERE, worker)


Queue = OrderedDict[TaskId, Task]


class Stage:
    def __init__(self, kind: TaskKind, *, step: int) -> None:
        self.kind = kind
        self.step = step
        self.partitions = 1  # how many blobs each task makes
        self.tasks: dict[TaskId, Task] = {}
        self.has_all_tasks = False
        self.version = 0
        self.revision = 0  # It counts changes to outputs and holders, for whoever caches them.
        self.queues: dict[NodeId, Queue] = {}  # the PENDING tasks by `only_on`; none is empty
        self.held: dict[NodeId, dict[TaskId, Task]] = {}  # by holder
        self.totals = Totals()
        self.newly_queued = False  # since the job last looked
        self._in_state = [0] * len(TaskState)
        self._without_output = 0

    def count(self, state: TaskState) -> int:
        return self._in_state[state]

    @property
    def has_every_output(self) -> bool:
        """Its version is then a whole one, though some of the outputs may have no holder."""
        return self.has_all_tasks and not self._without_output

    @property
    def all_finished(self) -> bool:
        over = self._in_state[TaskState.FINISHED] + self._in_state[TaskState.DROPPED]
        return over == len(self.tasks)

    def outputs(self) -> list[Outcome]:
        return [task.output for task in self.tasks.values() if task.output]

    # The events

    def add(self, task: Task) -> None:
        self.tasks[task.id] = task
        self._in_state[TaskState.PENDING] += 1
        self._without_output += 1
        self._enqueue(task)

    def start(self, task: Task, attempt: Attempt) -> None:
        self._move(task, TaskEvent.START)
        task.attempts.append(attempt)
        task.tries += 1
        task.last_worker = attempt.worker

    def end_attempt(self, task: Task, attempt: Attempt, *, urgent: bool = False) -> None:
        """An urgent task goes to the front of its queue."""
        task.attempts.remove(attempt)
        if task.state is TaskState.RUNNING and not task.attempts:
            self._move(task, TaskEvent.INTERRUPT)
            if urgent:
                self.queues[task.only_on].move_to_end(task.id, last=False)

    def finish(self, task: Task, output: Outcome, *, holder: NodeId) -> None:
        """With no holder, the output counts as delivered."""
        self._move(task, TaskEvent.FINISH)
        self._set_output(task, output)
        self._set_holder(task, holder)
        task.delivered = not holder

    def mark_delivered(self, task: Task) -> None:
        assert task.state is TaskState.FINISHED
        task.delivered = True

    def lose_holder(self, task: Task) -> None:
        self._set_holder(task, "")
        if not task.delivered:
            self._move(task, TaskEvent.LOSE)

    def discard_output(self, task: Task) -> None:
        """The output no longer counts, wherever it is."""
        if task.state is TaskState.FINISHED:
            self._move(task, TaskEvent.LOSE)
        self._clear(task)

    def give_up(self, task: Task) -> None:
        self._move(task, TaskEvent.GIVE_UP)

    def drop(self, task: Task) -> None:
        self._move(task, TaskEvent.DROP)
        self._clear(task)
        self._without_output -= 1

    # What follows from them

    def _move(self, task: Task, event: TaskEvent) -> None:
        before = task.state
        task.state = TRANSITIONS[before, event]
        self._in_state[before] -= 1
        self._in_state[task.state] += 1
        if before is TaskState.PENDING:
            del self.queues[task.only_on][task.id]
            if not self.queues[task.only_on]:
                del self.queues[task.only_on]
        elif task.state is TaskState.PENDING:
            self._enqueue(task)

    def _enqueue(self, task: Task) -> None:
        if task.only_on not in self.queues:
            self.queues[task.only_on] = OrderedDict()
            self.newly_queued = True
        self.queues[task.only_on][task.id] = task

    def _clear(self, task: Task) -> None:
        self._set_output(task, None)
        self._set_holder(task, "")
        task.delivered = False

    def _set_output(self, task: Task, output: Outcome | None) -> None:
        if task.output:
            self.version -= _version_of(task.output)
            self.totals.subtract(task.output)
            self._without_output += 1
        if output:
            self.version += _version_of(output)
            self.totals.add(output)
            self._without_output -= 1
        self.version %= limits.MAX_COUNT
        task.output = output

    def _set_holder(self, task: Task, holder: NodeId) -> None:
        if task.holder:
            del self.held[task.holder][task.id]
            if not self.held[task.holder]:
                del self.held[task.holder]
        if holder:
            self.held.setdefault(holder, {})[task.id] = task
        task.holder = holder
        self.revision += 1

    def check(self) -> None:
        """What must hold between any two calls from outside the job."""
        in_state = [0] * len(TaskState)
        version = 0
        holders = 0
        without_output = 0
        for task in self.tasks.values():
            state = task.state
            in_state[state] += 1
            assert (state is TaskState.PENDING) == (task.id in self.queues.get(task.only_on, ()))
            assert (state is TaskState.RUNNING) == bool(task.attempts)
            assert (state is TaskState.FINISHED) == bool(task.holder or task.delivered)
            assert len(task.attempts) <= (1 if task.only_on else 2)
            if task.holder:
                holders += 1
                assert self.held[task.holder][task.id] is task
                assert task.can_be_on(task.holder)
            if task.output:
                version += _version_of(task.output)
                assert state is not TaskState.DROPPED
            elif state is not TaskState.DROPPED:
                without_output += 1
                assert state is not TaskState.FINISHED
        assert in_state == self._in_state
        assert version % limits.MAX_COUNT == self.version
        assert without_output == self._without_output
        assert holders == sum(map(len, self.held.values()))
        assert all(self.queues.values())


def _version_of(output: Outcome) -> int:
    return xxh3_64_intdigest(msgpack.encode((output.task, output.blobs)))
