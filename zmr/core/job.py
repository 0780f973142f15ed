"""One job's tasks: which are queued, which attempt of each counts, and who holds its output."""

from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import msgpack
from xxhash import xxh3_64_intdigest

from zmr.core.roster import Node
from zmr.core.strikes import Strikes
from zmr.core.tasks import Attempt, Failure, Task
from zmr.core.timeline import Timeline
from zmr.core.totals import Totals
from zmr.protocol import limits
from zmr.protocol.allowance import Allowance
from zmr.protocol.messages import Checkpoint, JobRequest, Printed, Summary
from zmr.protocol.model import Blob, NodeId, Outcome, Phase, Tally, TaskId, TaskKind
from zmr.store.blobs import EMPTY

Queue = OrderedDict[TaskId, Task]
ANYWHERE = ""


class Bar(NamedTuple):
    """Why a worker is left out of a job."""

    reason: str
    lasting: bool
    reduces_only: bool = False


class Unmounted(NamedTuple):
    reason: str
    tried: float


@dataclass
class Waits:
    """Since when the job has lacked what."""

    what: str = ""
    worker: float | None = None
    link: float | None = None
    best: int = 0  # the most tasks finished at once: a job that beats it isn't stuck


class Job:
    def __init__(self, wish: JobRequest, client: Node, saved: Checkpoint, now: float) -> None:
        self.id, self.spec, self.client, self.began = wish.job, wish.spec, client, now
        self.wished = now  # when its client last asked for it
        self.program: list[Blob] = []
        self.total: int | None = None
        self.stats = saved.stats
        self.cars: dict[NodeId, str] = {}
        self.missing: dict[NodeId, None] = {}
        self.tasks: dict[TaskKind, list[Task]] = {kind: [] for kind in TaskKind}
        self.queues: defaultdict[NodeId, Queue] = defaultdict(OrderedDict)  # by car
        self.reduce_queue = Queue()
        self.attempts: dict[int, Attempt] = {}
        self.held: defaultdict[NodeId, dict[TaskId, Task]] = defaultdict(dict)
        self.workers: dict[NodeId, Node] = {}  # all that were given any of it
        self.delivered = {EMPTY.blob.digest}

        # The basis sums the versions of the maps. Results count only if made from the current one.
        self.input_version = 0
        self.unmapped = 0  # maps that have no version
        self.unheld = 0  # maps whose output nobody has
        self.merging: dict[TaskId, Task] = {}  # merges that aren't finished
        self.merges_due = False
        self.totals = Totals()
        self.shuffled_at: float | None = None
        self.summary: Summary | None = None
        self.shuffled: list[tuple[Node, list[Blob]]] | None = None  # kept until an output changes
        self.nearby: dict[TaskId, dict[NodeId, int]] = {}
        self._reviewed: int | None = None

        self.barred: dict[NodeId, Bar] = {}
        self.damaged: defaultdict[NodeId, int] = defaultdict(int)
        self.by_chance = False
        self.struck: dict[Task, None] = {}  # the maps that have failed
        self.failed: dict[Task, Failure] = {}  # those that wait for the earlier parts of a file
        self.lengths: dict[TaskKind, deque[tuple[float, int]]] = {
            k: deque(maxlen=63) for k in TaskKind
        }
        self.fetching = 0.0  # the longest that an attempt has needed to fetch its inputs
        self.timeline = Timeline(now)
        self.waits = Waits()
        self.away: dict[NodeId, float] = {}
        self.unmounted: dict[NodeId, Unmounted] = {}  # cars that are here without their disks
        self.listed = dict(saved.listed)
        self.awaited = set(saved.workers)  # after a change of broker: they may hold outputs
        self.printed: list[Printed] = []
        self.allowance = Allowance(remote=self.spec.remote)
        self.printed_seen = self.mapped_seen = 0
        self.stopped: list[Attempt] = []  # for the broker to call off
        self.fresh = self.news = True  # there is new work to place; the client should hear
        self.unsaved = True  # the client is due a checkpoint
        self._bad = saved.bad

    def enlist(self, cars: dict[NodeId, str]) -> None:
        """Those that hold the job's shares."""
        self.cars, self.news = dict(cars), self.news or bool(cars)
        for number, car in enumerate(cars):
            self.add(Task(TaskId(TaskKind.SURVEY, number), car))

    # Where the job stands

    @property
    def mapped(self) -> int:
        return len(self.tasks[TaskKind.MAP]) - self.unheld

    @property
    def versioned(self) -> bool:
        """Every map is known, and has run."""
        return (
            len(self.tasks[TaskKind.MAP]) == self.total and not self.unmapped and not self.awaited
        )

    @property
    def can_reduce(self) -> bool:
        return (
            self.versioned
            and not self.unheld
            and not self.merging
            and not any(self.queues.values())
        )

    @property
    def needs_maps(self) -> bool:
        """Lost outputs are made again only if some reduce has yet to read them."""
        return bool(self.reduce_queue) or not self.versioned

    def find(self, name: TaskId) -> Task | None:
        tasks = self.tasks[name.kind]
        return tasks[name.number] if name.number < len(tasks) else None

    def finished(self, task: Task) -> bool:
        if task.closed or task.holder:
            return True
        output = task.output
        return bool(
            output and task.id.kind is TaskKind.REDUCE and output.blobs[0].digest in self.delivered
        )

    def stale(self, task: Task, input_version: int) -> bool:
        """Whether an attempt read outputs that no longer count."""
        if task.id.kind is TaskKind.REDUCE:
            return self.versioned and input_version != self.input_version
        return input_version != task.input_version

    def in_order(self) -> list[Task]:
        maps = self.tasks[TaskKind.MAP]
        return sorted(maps, key=Task.place) if self.cars else maps

    def own_queue(self, car: NodeId, now: float) -> Queue | None:
        """What only this car can run. One without its disk is asked again only now and then."""
        unmounted = self.unmounted.get(car)
        return None if unmounted and now - unmounted.tried < limits.RELIST else self.queues.get(car)

    def may_run(self, worker: Node, kind: TaskKind) -> bool:
        bar = self.barred.get(worker.id)
        return worker.present and (not bar or (bar.reduces_only and kind is not TaskKind.REDUCE))

    # What the client says

    def extend(self, wish: JobRequest) -> None:
        maps, reduces = self.tasks[TaskKind.MAP], self.tasks[TaskKind.REDUCE]
        for number in range(0 if reduces else wish.reducers):
            self.add(Task(TaskId(TaskKind.REDUCE, number)))
        if len(wish.program) > len(self.program):
            self.program = wish.program
        if reduces and wish.first <= len(maps) < limits.MAX_SPLITS:
            for split in wish.splits[len(maps) - wish.first :]:
                task = Task(TaskId(TaskKind.MAP, len(maps)), split.car, split)
                if bad := self._bad.get(len(maps)):
                    task.strikes, self.struck[task] = Strikes(bad), None
                task.closed = split.car in self.missing
                self.unmapped += not task.closed
                self.unheld += not task.closed
                self.add(task)
        if wish.total is not None and reduces:
            self.total = wish.total
        for car in wish.missing:
            self.leave_out(car)
        surveyed = set(wish.surveyed)
        for task in self.tasks[TaskKind.SURVEY]:
            if task.car in surveyed and not task.closed:
                self._close(task)
        if not self.delivered.issuperset(wish.holds):
            self.delivered.update(wish.holds)
            for task in reduces:
                self.requeue(task)
        self.printed_seen = wish.printed

    def leave_out(self, car: NodeId) -> None:
        """Go on as if the car had never held the share."""
        if car not in self.missing:
            self.missing[car] = None
            self.news = True
            for task in [*self.tasks[TaskKind.SURVEY], *self.tasks[TaskKind.MAP]]:
                if task.car == car:
                    self._close(task)

    # Attempts and their outputs

    def begin(self, attempt: Attempt) -> None:
        self.attempts[attempt.id] = attempt.worker.attempts[attempt.id] = attempt
        self._employ(attempt.worker)
        attempt.task.attempts.append(attempt)
        attempt.task.last = attempt.worker.id
        self.requeue(attempt.task)

    def end(self, attempt: Attempt, *, stop: bool = False, first: bool = False) -> None:
        del self.attempts[attempt.id], attempt.worker.attempts[attempt.id]
        attempt.task.attempts.remove(attempt)
        if stop:
            attempt.fate = "stopped"
            self.stopped.append(attempt)
        self.timeline.ended.append(attempt)
        self.requeue(attempt.task, first=first)

    def commit(self, task: Task, outcome: Outcome, worker: Node) -> None:
        """The first attempt to finish counts, and the others are stopped."""
        kind = task.id.kind
        wanted = len(self.tasks[TaskKind.REDUCE]) if kind in (TaskKind.MAP, TaskKind.MERGE) else 1
        if (
            self.stale(task, outcome.input_version)
            or self.finished(task)
            or len(outcome.blobs) != wanted
        ):
            return
        self._set(task, outcome, worker)
        self._employ(worker)
        for attempt in list(task.attempts):
            self.end(attempt, stop=True)
        self.requeue(task)
        self.news |= kind in (TaskKind.SURVEY, TaskKind.REDUCE)
        self.merges_due |= kind is TaskKind.MAP and self.spec.merge
        self.fresh |= self.merging.pop(task.id, None) is not None
        if kind is TaskKind.REDUCE and not self.versioned:
            self._reviewed = None

    def give_up(self, task: Task, failure: Failure) -> None:
        """The job will fail, with this or with a fault from higher up in the same file."""
        self.failed[task] = failure
        for attempt in list(task.attempts):
            self.end(attempt, stop=True)
        self.requeue(task)

    def commit_nothing(self, task: Task) -> None:
        """A reduce with no pairs needs no worker."""
        self._set(
            task, Outcome(0, self.id, task.id, self.input_version, [EMPTY.blob], Tally()), None
        )
        self.requeue(task)
        self.news = True

    def void(self, merge: Task) -> None:
        """Its maps speak for themselves again."""
        for task in merge.covers:
            task.merge = None
        merge.covers = ()
        self.merging.pop(merge.id, None)
        self._close(merge)

    def forget(self, worker: Node, digest: bytes | None = None) -> bool:
        """A worker's outputs are out of reach: all of them, or those with one damaged blob."""
        lost = [
            task
            for task in self.held[worker.id].values()
            if digest is None
            or (task.output and any(b.digest == digest for b in task.output.blobs))
        ]
        for task in lost:
            if task.id.kind is TaskKind.MERGE:
                self.void(task)
            self._set(task, task.output, None)
            self.requeue(task)
        for attempt in list(self.attempts.values()) if lost else ():
            if attempt.phase is Phase.FETCHING and worker.id in attempt.sources:
                self.end(attempt, stop=True)
        self.news |= bool(lost)
        return bool(lost)

    def review(self) -> bool:
        """Throw out whatever was reduced from a map's output that no longer counts.

        True means that every map has an output, and that they have changed since the last review.
        """
        if not self.versioned or self._reviewed == self.input_version:
            return False
        self._reviewed, self.news = self.input_version, True
        for task in self.tasks[TaskKind.REDUCE]:
            task.strikes = None  # its keys may have moved
            if task.output and task.output.input_version != self.input_version:
                self._set(task, None, None)
            for attempt in [
                attempt for attempt in task.attempts if attempt.input_version != self.input_version
            ]:
                self.end(attempt, stop=True)
            self.requeue(task)
        return True

    def requeue(self, task: Task, *, first: bool = False) -> None:
        """A task is in its queue exactly when it isn't finished, given up or being attempted."""
        queue = self.reduce_queue if task.id.kind is TaskKind.REDUCE else self.queues[task.car]
        if task.attempts or self.finished(task) or task in self.failed:
            queue.pop(task.id, None)
        elif task.id not in queue:
            self.fresh |= not queue
            queue[task.id] = task
            queue.move_to_end(task.id, last=not first)

    def add(self, task: Task) -> None:
        self.tasks[task.id.kind].append(task)
        if task.covers:
            self.merging[task.id] = task
        self.requeue(task)

    def _employ(self, worker: Node) -> None:
        if worker.id not in self.workers:  # the next broker must know to wait for it
            self.news = self.unsaved = True
        self.workers[worker.id] = worker

    def _close(self, task: Task) -> None:
        self._set(task, None, None)
        if task.id.kind is TaskKind.MAP and not task.closed:
            self.unmapped -= 1
            self.unheld -= 1
        task.closed = True
        for attempt in list(task.attempts):
            self.end(attempt, stop=True)
        self.requeue(task)

    def _set(self, task: Task, output: Outcome | None, holder: Node | None) -> None:
        if task.closed:
            return
        if task.merge:
            self.void(task.merge)
        if task.id.kind is TaskKind.MAP:
            self.unheld += (holder is None) - (task.holder is None)
            self.unmapped += (output is None) - (task.output is None)
            if output is not task.output:
                self.input_version = (
                    self.input_version + _version(output) - _version(task.output)
                ) % (1 << 62)
        if task.id.kind is not TaskKind.REDUCE:
            self.shuffled = None
            self.nearby.clear()
        if output is not task.output:
            self.totals.add(task.output, -1)
            self.totals.add(output, 1)
        if task.holder:
            del self.held[task.holder.id][task.id]
        if holder:
            self.held[holder.id][task.id] = task
        task.output, task.holder, self.summary = output, holder, None


def _version(output: Outcome | None) -> int:
    return xxh3_64_intdigest(msgpack.encode((output.task, output.blobs))) if output else 0
