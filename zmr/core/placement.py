"""Give queued tasks to workers that have room."""

from collections import Counter, deque
from collections.abc import Collection, Iterable
from itertools import count, islice

from zmr.core import merges
from zmr.core.job import ANYWHERE, Job
from zmr.core.roster import Node
from zmr.core.tasks import Attempt, Task
from zmr.protocol import limits, tickets
from zmr.protocol.model import Assignment, Blob, NodeId, Peer, Source, TaskKind

_AHEAD = 0.02, 64  # a slot may have this many seconds of work waiting, in up to this many tasks


class Sources:
    """Tickets for one reader."""

    def __init__(self, job: Job, reader: Node) -> None:
        self._job = job
        self._reader = reader
        self.holders: dict[Node, int] = {}

    def at(self, holder: Node, blob: Blob) -> Source:
        ticket = b""
        if holder is not self._reader:
            ticket = tickets.issue(holder.ticket_key, self._reader.id, self._job.id, blob.digest)
        return Source(blob, self.holders.setdefault(holder, len(self.holders)), ticket)

    def partition(self, outputs: "Outputs", number: int) -> list[Source]:
        return [self.at(holder, blob) for holder, blobs in outputs if (blob := blobs[number]).size]

    @property
    def peers(self) -> list[Peer]:
        return [holder.peer for holder in self.holders]


Outputs = list[tuple[Node, list[Blob]]]


def _outputs(tasks: Iterable[Task]) -> Outputs:
    return [(task.holder, task.output.blobs) for task in tasks if task.holder and task.output]


def _shuffled(job: Job) -> Outputs:
    """What the reduces read, in the order of the input."""
    if job.shuffled is None:
        job.shuffled = _outputs(dict.fromkeys(task.merge or task for task in job.in_order()))
    return job.shuffled


def has_slot(worker: Node) -> bool:
    return len(worker.attempts) < worker.machine.slots


class Placement:
    def __init__(self, epoch: int) -> None:
        self.workers: dict[NodeId, Node] = {}  # those that are present
        self.slots = 0
        self.started: list[Attempt] = []  # for the broker to send
        self._ids = count(epoch << 32)

    def arrive(self, worker: Node) -> None:
        worker.present = True
        self.workers[worker.id] = worker
        self.slots += worker.machine.slots

    def depart(self, worker: Node) -> None:
        if self.workers.pop(worker.id, None):
            self.slots -= worker.machine.slots
        worker.present = False

    def fill(self, jobs: Collection[Job], workers: Collection[Node], now: float) -> None:
        """A round at a time, so that few tasks spread over many workers."""
        jobs = [job for job in jobs if job.program and not job.awaited]
        for job in jobs:
            if job.merges_due and job.reduce_queue and job.can_reduce:
                job.merges_due = False
                merges.plan(job)
            if job.reduce_queue and job.can_reduce:
                self._place_reduces(job, workers, len(jobs), now)
        for ahead in (False, True):
            line = deque(worker for worker in workers if ahead or has_slot(worker))
            while line:
                if self._offer(worker := line.popleft(), jobs, now, ahead=ahead):
                    line.append(worker)

    def assign(self, job: Job, task: Task, worker: Node, now: float) -> Attempt:
        sources, strikes = Sources(job, worker), task.strikes
        program = [sources.at(job.client, blob) for blob in job.program]
        inputs = [sources.at(job.client, task.split.blob)] if task.split else []
        input_version, counts = task.input_version, []
        for number in range(len(job.tasks[TaskKind.REDUCE])) if task.covers else ():
            inputs += (some := sources.partition(_outputs(task.covers), number))
            counts.append(len(some))
        if task.id.kind is TaskKind.REDUCE:
            inputs = sources.partition(_shuffled(job), task.id.number)
            input_version = job.input_version
        if strikes and job.spec.skips:
            strikes.judge(by_chance=job.by_chance)
        attempt = Attempt(
            next(self._ids), job, task, worker, input_version, now, bool(task.attempts)
        )
        attempt.since, attempt.sources = now, frozenset(node.id for node in sources.holders)
        attempt.size = sum(source.blob.size for source in inputs)
        attempt.careful = strikes is not None
        attempt.order = Assignment(
            attempt.id,
            job.id,
            task.id,
            job.spec,
            len(job.tasks[TaskKind.REDUCE]),
            sources.peers,
            program,
            inputs,
            input_version,
            counts=counts,
            careful=attempt.careful,
            crashed=bool(strikes and strikes.suspect),
            skip=dict(strikes.bad) if strikes else {},
        )
        job.stats.attempts += 1
        job.stats.backups += attempt.backup
        attempt.retry = task.tries > 0 and not attempt.backup
        job.stats.retries += attempt.retry
        task.tries += 1
        job.begin(attempt)
        self.started.append(attempt)
        return attempt

    def _offer(self, worker: Node, jobs: list[Job], now: float, *, ahead: bool) -> bool:
        """The job with the fewest attempts goes first, which shares the slots fairly."""
        for job in sorted(jobs, key=lambda job: len(job.attempts)) if len(jobs) > 1 else jobs:
            if not (job.needs_maps and job.may_run(worker, TaskKind.MAP)):
                continue
            own = job.own_queue(worker.id, now)
            for task in islice((own or job.queues[ANYWHERE]).values(), 8):
                if not (
                    has_slot(worker) or (ahead and self._may_wait(job, task, worker, len(jobs)))
                ):
                    break
                if self._welcome(job, task, worker):
                    self.assign(job, task, worker, now)
                    return True
        return False

    def _may_wait(self, job: Job, task: Task, worker: Node, jobs: int) -> bool:
        """Whether to queue a task on a busy worker, which can then fetch its input meanwhile."""
        if jobs > 1:  # only to claim the next free slot for a job that has less than its share
            here = any(attempt.job is job for attempt in worker.attempts.values())
            return not here and len(job.attempts) < self.slots / jobs
        if task.id.kind is TaskKind.REDUCE:
            return False
        lengths = job.lengths[TaskKind.MAP]
        seconds = sum(length for length, _ in islice(reversed(lengths), 4)) / 4
        depth = _AHEAD[0] // (seconds + 1e-6) if len(lengths) >= 4 else 0
        slots = worker.machine.slots
        spare = len(job.queues[task.car]) // (slots if task.car else self.slots + 1)
        return len(worker.attempts) < slots * (1 + min(max(1, depth), _AHEAD[1], spare))

    def _welcome(self, job: Job, task: Task, worker: Node) -> bool:
        """A task that failed on this worker goes to another, if there is one."""
        if task.avoid != worker.id or task.car:
            return True
        others = (other for other in self.workers.values() if other is not worker)
        return not any(job.may_run(other, task.id.kind) for other in others)

    def _place_reduces(self, job: Job, workers: Iterable[Node], jobs: int, now: float) -> None:
        """Each goes where most of its bytes are, and waits for a worker that has nearly all."""
        if job.shuffled_at is None:
            job.shuffled_at = now
        workers = [worker for worker in workers if job.may_run(worker, TaskKind.REDUCE)]
        for task in list(job.reduce_queue.values()):
            free = [worker for worker in workers if has_slot(worker)] or [
                worker for worker in workers if self._may_wait(job, task, worker, jobs)
            ]
            if not free:
                return
            if not (free := [worker for worker in free if self._welcome(job, task, worker)]):
                continue
            if (near := job.nearby.get(task.id)) is None:
                near = job.nearby[task.id] = Counter()
                for holder, blobs in _shuffled(job):
                    near[holder.id] += blobs[task.id.number].size
            if not any(near.values()):
                job.commit_nothing(task)
                continue
            best = max(free, key=lambda w: (w.id == task.last, near[w.id], -len(w.attempts)))
            most = max(near.values(), default=0)
            saving = (most - near[best.id]) / limits.SLOW_LINK
            lopsided = job.spec.remote and saving > 1 and most > 2 / 3 * sum(near.values())
            if not lopsided or now - job.shuffled_at > saving:
                self.assign(job, task, best, now)
