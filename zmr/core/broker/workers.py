"""Hear the workers' reports, and answer with orders.

A report lists all that its worker has under way, so a comparison with the scheduler's list mends
any lost message. An attempt that only the broker has was never received, and is ordered again, or
else has vanished. One that only the worker has is from an earlier session, and is adopted or
stopped.

A worker behind NAT is taken to be on a metered link. While no job needs it, it is told to rest.
"""

from collections import ChainMap, defaultdict
from dataclasses import dataclass, field

from zmr.core.broker.state import BrokerState
from zmr.core.jobs.attempts import Attempt, Fate
from zmr.core.nodes import Node
from zmr.protocol import limits
from zmr.protocol.messages import Probed, WorkerOrders, WorkerReport
from zmr.protocol.model import Assignment, Cause, NodeId, Outcome, Progress, TaskKind

_USERS_TEXT = (Cause.RAISED, Cause.INPUT, Cause.CHANGED, Cause.PROGRAM)  # It stays out of the log.


@dataclass
class _Session:
    """What is only true of one worker's present session."""

    last_report: int = 0
    printed: int = 0
    stopping: set[int] = field(default_factory=set)
    ordered_at: dict[int, float] = field(default_factory=dict)  # for unconfirmed attempts
    sending: int = 0
    probed: Probed | None = None


class WorkerTalk:
    def __init__(self, state: BrokerState) -> None:
        self.asking: dict[NodeId, Node] = {}  # those heard from since the last step
        self._state = state
        self._attempts = state.scheduler.attempts
        self._sessions: defaultdict[NodeId, _Session] = defaultdict(_Session)
        self._orders: dict[NodeId, WorkerOrders] = {}  # to be sent
        self._unconfirmed: list[Attempt] = []  # to be ordered again
        self._keeper_edition = 0

    def probed(self, worker: NodeId) -> Probed | None:
        return self._sessions[worker].probed

    def sending(self, worker: NodeId) -> int:
        return self._sessions[worker].sending

    def lose(self, worker: Node, how: str) -> None:
        facts = {"worker": worker.name, "tasks": len(self._attempts.on(worker.id))}
        self._state.outbox.log(f"worker {how}", level="warning", **facts)
        self._sessions.pop(worker.id, None)
        self._orders.pop(worker.id, None)
        self.asking.pop(worker.id, None)
        for job in self._state.jobs.values():
            job.scheduled.lose_worker(worker.id)

    def hear(self, worker: Node, report: WorkerReport, now: float) -> None:
        session = self._sessions[worker.id]
        if report.number <= session.last_report:
            return
        session.last_report = report.number
        session.sending = report.sending
        session.probed = report.probed
        self.asking[worker.id] = worker

        orders = self._orders_for(worker)
        orders.drop += [job for job in report.jobs if self._state.is_over(job, now)]
        self._hear_prints(worker, report, now)
        orders.printed = session.printed
        for outcome in [*self._recall(worker, report), *report.outcomes]:
            if self._hear_outcome(worker, outcome, now):
                orders.heard.append(outcome.attempt)
        for progress in report.active:
            self._hear_progress(worker, progress, now)
        self._miss_attempts(worker, report, now)
        if not report.ended:
            for job in self._state.jobs.values():
                job.scheduled.awaited_workers.discard(worker.id)

    def _recall(self, worker: Node, report: WorkerReport) -> list[Outcome]:
        """Any that is gone by now isn't acknowledged, so the worker sends it whole."""
        if not report.known:
            return []
        kept = ChainMap(*(job.outcomes.get(worker.id, {}) for job in self._state.jobs.values()))
        return [kept[attempt] for attempt in report.known if attempt in kept]

    def _hear_prints(self, worker: Node, report: WorkerReport, now: float) -> None:
        session = self._sessions[worker.id]
        for printed in report.printed:
            job = self._state.jobs.get(printed.job)
            if job is None and not self._state.is_over(printed.job, now):
                if printed.job in report.jobs:
                    return  # These can wait until the job's owner is here.
            elif job and printed.number > session.printed:
                job.add_printed(printed, worker=worker.name)
            session.printed = max(session.printed, printed.number)

    def _hear_outcome(self, worker: Node, outcome: Outcome, now: float) -> bool:
        """False asks for it again later."""
        if (job := self._state.jobs.get(outcome.job)) is None:
            return self._state.is_over(outcome.job, now)
        if (task := job.scheduled.find(outcome.task)) is None:
            return job.scheduled.first_maps.has_all_tasks
        if not job.scheduled.program:
            return False  # Nor does the job know yet how many partitions it has.
        if (fault := outcome.fault) and outcome.attempt in job.scheduled.attempts:
            why = "it raised" if fault.cause in _USERS_TEXT else fault.error
            facts = {"task": str(task.id), "worker": worker.name, "why": why}
            self._state.outbox.log("attempt failed", level="warning", **facts)
        if job.spec.remote and not fault:
            job.outcomes.setdefault(worker.id, {})[outcome.attempt] = outcome
        self._state.scheduler.hear_outcome(job.scheduled, task, outcome, worker=worker, now=now)
        if task.id.kind is TaskKind.PART and task.output:
            job.cars.note_progress(task.only_on, None)
        return True

    def _hear_progress(self, worker: Node, progress: Progress, now: float) -> None:
        if (job := self._state.jobs.get(progress.job)) is None:
            return
        scheduler = self._state.scheduler
        attempt = self._attempts.on(worker.id).get(progress.attempt)
        if attempt is None:
            too_early = job.scheduled.awaited_workers or progress.task.kind is TaskKind.PART
            if too_early and job.scheduled.find(progress.task) is None:
                if not job.scheduled.first_maps.has_all_tasks:
                    return
            elif progress.attempt not in self._sessions[worker.id].stopping:
                attempt = scheduler.adopt(job.scheduled, progress, worker, now)
        if attempt is None or attempt.job != job.id:
            self._stop(worker, progress.attempt)
            return
        scheduler.hear_progress(job.scheduled, attempt, progress, now)
        if attempt.task.kind is TaskKind.PART:
            job.cars.note_progress(worker.id, progress.part)

    def _miss_attempts(self, worker: Node, report: WorkerReport, now: float) -> None:
        session = self._sessions[worker.id]
        listed = {progress.attempt for progress in report.active}.union(report.ended)
        session.stopping &= listed
        attempts = self._attempts.on(worker.id)
        ordered_at = session.ordered_at
        session.ordered_at = {}
        for attempt in list(attempts.values()):
            if attempt.order and attempt.id in ordered_at:
                last = session.ordered_at[attempt.id] = ordered_at[attempt.id]
                # The pauses grow, so that a slow link isn't filled with copies of a large order.
                pause = limits.TICK + (last - attempt.assigned_at) / 2 + worker.leeway / 4
                if attempt.id not in listed and now - last > pause and worker.channel.has_room:
                    self._unconfirmed.append(attempt)
            elif attempt.order is None and attempt.id not in listed:
                self._state.jobs[attempt.job].scheduled.end(attempt, Fate.LOST)

    def _orders_for(self, worker: Node) -> WorkerOrders:
        if worker.id not in self._orders:
            self._orders[worker.id] = WorkerOrders(session=worker.session)
        return self._orders[worker.id]

    def _stop(self, worker: Node, attempt: int) -> None:
        self._sessions[worker.id].stopping.add(attempt)
        self._orders_for(worker).stop.append(attempt)

    def send(self, now: float, *, sweeping: bool, keeper_edition: int) -> None:
        members = self._state.members
        present = members.workers.by_id
        if keeper_edition != self._keeper_edition:
            self._keeper_edition = keeper_edition
            for node in present.values():
                self._orders_for(node)
        for job, _ in self._state.just_ended:
            for worker in filter(present.__contains__, job.scheduled.usage.workers):
                self._orders_for(present[worker]).drop.append(job.id)
        for attempt in self._attempts.ended:
            if attempt.fate is Fate.STOPPED and attempt.worker in present:
                self._stop(present[attempt.worker], attempt.id)
        for attempt in self._attempts.started + self._unconfirmed:
            if attempt.order and attempt.fate is None:
                self._order(present[attempt.worker], attempt.order, now)
        self._unconfirmed.clear()
        if sweeping and self._state.jobs:
            for node in present.values():
                if node.is_resting and not self._may_rest(node):
                    self._orders_for(node)
        for worker, orders in self._orders.items():
            orders.keeper_edition = keeper_edition
            orders.rest = self._may_rest(present[worker])
            members.set_resting(present[worker], orders.rest, now)
            self._state.outbox.send(worker, orders)
        self._orders.clear()

    def _may_rest(self, worker: Node) -> bool:
        if not worker.behind_nat or self._attempts.on(worker.id):
            return False
        jobs = self._state.jobs.values()
        return all(job.is_dormant for job in jobs if worker.id in job.scheduled.usage.workers)

    def _order(self, worker: Node, order: Assignment, now: float) -> None:
        self._sessions[worker.id].ordered_at[order.attempt] = now
        if order.task.kind is TaskKind.PART:
            order.wall_time = self._state.members.wall_time
            order.car = worker.name
        if len(order.inputs) > limits.LARGE_ORDER:
            alone = WorkerOrders(
                session=worker.session, start=[order], keeper_edition=self._keeper_edition
            )
            self._state.outbox.send(worker.id, alone)
        else:
            self._orders_for(worker).start.append(order)
