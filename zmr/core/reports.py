"""Hear the workers' reports, and answer with orders."""

from zmr.core import backups, faults
from zmr.core.board import Board
from zmr.core.roster import Node
from zmr.core.tasks import Attempt, Failure
from zmr.protocol import limits
from zmr.protocol.messages import (
    Printed,
    WorkerHeartbeat,
    WorkerOrders,
)
from zmr.protocol.model import Cause, Fault, NodeId, Outcome, Phase, Progress, TaskKind

_LARGE = 1000  # inputs, above which an assignment gets a message of its own


class Reports:
    def __init__(self, board: Board) -> None:
        self.asking: dict[NodeId, Node] = {}  # workers that have reported since the last step
        self._board = board
        self._ordered: dict[NodeId, Node] = {}

    def hear(self, worker: Node, report: WorkerHeartbeat, now: float) -> None:
        if report.number <= worker.number:
            return
        if not worker.present:
            self._board.placement.arrive(worker)
            self._board.log("worker joined", worker=worker.name, address=worker.address.host)
        worker.number, worker.sending, worker.probed = report.number, report.sending, report.probed
        self.asking[worker.id] = worker
        orders = self._orders(worker)
        # A job that this broker hasn't heard of may be on its way here from another.
        patient = now - worker.since < limits.LEASE
        over = [
            j
            for j in report.jobs
            if j not in self._board.jobs and (j in self._board.ended or not patient)
        ]
        orders.drop += over
        for printed in report.printed:
            if printed.job in report.jobs and not (
                printed.job in self._board.jobs or printed.job in over
            ):
                break
            self._relay(worker, printed)
        orders.printed = worker.printed
        for outcome in report.outcomes:
            if self._hear_outcome(worker, outcome, now) or outcome.job in over:
                orders.heard.append(outcome.attempt)
        for progress in report.active:
            self._hear_progress(worker, progress, now)
        active = {progress.attempt for progress in report.active}.union(report.ended)
        worker.stopping &= active
        for attempt in [a for a in worker.attempts.values() if a.id not in active]:
            if attempt.order is None:
                attempt.job.end(attempt)
            elif now - attempt.ordered > limits.TICK + (attempt.ordered - attempt.assigned) / 2:
                self._board.placement.started.append(attempt)
        for job in () if report.ended else self._board.jobs.values():
            job.awaited.discard(worker.id)

    def _hear_progress(self, worker: Node, progress: Progress, now: float) -> None:
        attempt, job = worker.attempts.get(progress.attempt), self._board.jobs.get(progress.job)
        if attempt is None and job:
            task = job.find(progress.task)
            if task is None and job.awaited:
                return
            if (
                task is None
                or progress.attempt in worker.stopping
                or progress.attempt in job.attempts
                or progress.phase is Phase.FETCHING
                or (progress.phase is Phase.WAITING and task.attempts)
                or job.finished(task)
                or task.car not in ("", worker.id)
                or not job.may_run(worker, task.id.kind)
                or len(task.attempts) > 1
                or job.stale(task, progress.input_version)
            ):
                self._stop(worker, progress.attempt)
                return
            attempt = Attempt(
                progress.attempt, job, task, worker, progress.input_version, now, since=now
            )
            job.begin(attempt)  # it began in an earlier session, and is still of use
        if attempt:
            if attempt.phase is not progress.phase:
                if attempt.phase is Phase.FETCHING:
                    attempt.job.fetching = max(attempt.job.fetching, now - attempt.since)
                attempt.phase, attempt.since = progress.phase, now
            attempt.order, attempt.done = None, progress.done

    def _hear_outcome(self, worker: Node, outcome: Outcome, now: float) -> bool:
        """False asks for it again later."""
        if (job := self._board.jobs.get(outcome.job)) is None:
            return False
        if (task := job.find(outcome.task)) is None:
            return len(job.tasks[TaskKind.MAP]) == job.total
        attempt = worker.attempts.get(outcome.attempt)
        if attempt and attempt.task is not task:
            return True
        if attempt:
            attempt.fate, attempt.seconds = (
                "failed" if outcome.fault else "finished",
                outcome.seconds,
            )
        if outcome.fault:
            if attempt:
                users_text = outcome.fault.cause in (Cause.RAISED, Cause.INPUT, Cause.PROGRAM)
                error = "it raised" if users_text else outcome.fault.error
                self._board.log(
                    "attempt failed", "warning", task=str(task.id), worker=worker.name, why=error
                )
                fault = faults.attempt_failed(attempt, outcome.fault, self._board.nodes, now)
                if fault and task.split and task.split.continues:
                    job.give_up(task, Failure(fault, worker.name))
                else:
                    self._board.fail(job, fault, now, worker.name)
            return True
        if attempt:
            job.lengths[task.id.kind].append((outcome.seconds, backups.weight(attempt)))
            job.stats.bytes_moved = min(job.stats.bytes_moved + outcome.fetched, 1 << 62)
            job.by_chance |= bool(task.strikes and task.strikes.survived(None))
        bar = job.barred.get(worker.id)
        if task.car in ("", worker.id) and (not bar or bar.lasting or bar.reduces_only):
            if attempt:
                job.end(attempt)
            job.commit(task, outcome, worker)
            if task.id.kind is TaskKind.SURVEY:
                job.listed.setdefault(task.car, max(self._board.wall_time - outcome.seconds, 0))
        if job.totals.skipped > job.spec.skips and outcome.tally.skipped:
            where, record, error = outcome.tally.skipped[-1]
            error = f"more than {job.spec.skips} bad records; the last: {error[:1000]}"
            self._board.fail(job, Fault(Cause.RAISED, error, where, record), now, worker.name)
        return True

    def _relay(self, worker: Node, printed: Printed) -> None:
        job = self._board.jobs.get(printed.job)
        if printed.number > worker.printed and job:
            for stream, text in job.allowance.spend(printed.stream, printed.text):
                job.printed.append(Printed(len(job.printed), job.id, stream, text, worker.name))
                job.news = True
        worker.printed = max(worker.printed, printed.number)

    def _orders(self, worker: Node) -> WorkerOrders:
        if worker.orders is None:
            worker.orders = WorkerOrders(worker.session)
            self._ordered[worker.id] = worker
        return worker.orders

    def _stop(self, worker: Node, attempt: int) -> None:
        worker.stopping.add(attempt)
        self._orders(worker).stop.append(attempt)

    def send(self, now: float) -> None:
        for job, _ in self._board.just_ended:
            for worker in job.workers.values():
                self._orders(worker).drop.append(job.id)
        for job in self._board.jobs.values():
            while job.stopped:
                attempt = job.stopped.pop()
                self._stop(attempt.worker, attempt.id)
        for attempt in self._board.placement.started:
            if attempt.order and attempt.id in attempt.worker.attempts:
                attempt.ordered = now
                orders = self._orders(attempt.worker)
                if len(attempt.order.inputs) > _LARGE:
                    self._board.answer(attempt.worker.id, orders := WorkerOrders(orders.session))
                orders.start.append(attempt.order)
        self._board.placement.started.clear()
        for worker in self._ordered.values():
            if worker.orders and worker.open:
                self._board.answer(worker.id, worker.orders)
            worker.orders = None
        self._ordered.clear()
