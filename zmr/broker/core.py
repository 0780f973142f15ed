"""The broker's decisions: messages and time go in, commands come out. No socket, clock or file."""

from collections import OrderedDict

from msgspec.structs import replace

from zmr.broker import backups, faults, updates
from zmr.broker.job import Job
from zmr.broker.placement import Placement, has_slot
from zmr.broker.roster import Node, Roster
from zmr.broker.tasks import Attempt
from zmr.protocol import limits
from zmr.protocol.commands import Answer, Log
from zmr.protocol.messages import (
    Checkpoint,
    Demand,
    Goodbye,
    Hello,
    Machine,
    Orders,
    Outlook,
    Printed,
    Refused,
    Report,
    Role,
    State,
    ToBroker,
    Unknown,
    Update,
    Welcome,
    Wish,
)
from zmr.protocol.work import Address, Cause, Fault, JobId, Kind, NodeId, Outcome, Phase, Progress
from zmr.text import one_line

Command = Answer | Log
_ENDED = 1000  # jobs whose end is remembered, for clients and workers that missed it


class Broker:
    def __init__(self, roster: Roster, epoch: int) -> None:
        """`epoch` is random, and keeps this broker's attempt ids apart from any other's."""
        self.roster = roster
        self.nodes = {
            key: Node(key, car.role, car.name, car.address, Machine(car.name, shares=car.shares))
            for key, car in roster.members.items()
            if not car.removed
        }
        self.jobs: dict[JobId, Job] = {}
        self.placement = Placement(epoch)
        self._ended: OrderedDict[JobId, Update | None] = (
            OrderedDict()
        )  # None: its client may return
        self._commands: list[Command] = []
        self._asking: dict[NodeId, Node] = {}  # workers that have just reported
        self._ordered: dict[NodeId, Node] = {}
        self._informed: dict[NodeId, dict[JobId, Update | None]] = {}  # by client
        self._swept = self._saved = 0.0
        self._saving: set[JobId] = set()

    def handle(self, sender: NodeId, address: Address, message: ToBroker, now: float) -> None:
        if isinstance(message, Hello):
            self._greet(sender, address, message, now)
            return
        node, session = self.nodes.get(sender), getattr(message, "session", 0)
        if not (node and node.open and node.session == session):
            self._commands.append(Answer(sender, Unknown(session)))
            return
        node.heard, node.address = now, address
        match message, node.role:
            case Report() as report, Role.WORKER:
                self._hear_report(node, report, now)
            case Demand() as demand, Role.CLIENT:
                self._hear_demand(node, demand, now)
            case Goodbye(), _:
                self._lose(node, "left")
                node.heard = now - limits.LOST
            case _:
                self._refuse(sender, address, f"a {node.role} can't send {type(message).__name__}")

    def step(self, now: float) -> list[Command]:
        """Act on all that was handled since the last step. Call it at least once a tick."""
        sweep = now - self._swept >= limits.TICK * 0.9
        if sweep:
            self._sweep(now)
        fresh = sweep
        for job in self.jobs.values():
            job.review()
            fresh |= job.fresh or (job.shuffled_at is None and job.can_reduce)
            job.fresh = False
        workers = self.placement.workers if fresh else self._asking
        self.placement.fill(self.jobs.values(), [w for w in workers.values() if w.present], now)
        self._asking.clear()
        if sweep and (idle := [w for w in workers.values() if has_slot(w)]):
            for job in self.jobs.values():
                if not job.awaited:
                    backups.use_idle_slots(job, self.placement, idle, now)
        self._send_orders(now)
        self._send_outlooks(now)
        commands, self._commands = self._commands, []
        return commands

    def finish(self, job: Job, end: Update, now: float, *, for_good: bool = True) -> None:
        for attempt in list(job.attempts.values()):
            job.end(attempt)
        for worker in job.workers.values():
            self._orders(worker).drop.append(job.id)
        del self.jobs[job.id]
        end.printed = job.printed[job.printed_seen :]
        self._ended[job.id] = replace(end, printed=[]) if for_good else None
        if len(self._ended) > _ENDED:
            self._ended.popitem(last=False)
        if for_good and end.state is not State.FINISHED:
            self._informed.setdefault(job.client.id, {})[job.id] = end
        self._log("job ended", job=job.id, state=str(end.state), seconds=round(now - job.began, 3))

    # Sessions

    def _greet(self, sender: NodeId, address: Address, hello: Hello, now: float) -> None:
        if reason := self.roster.refusal(sender, hello):
            self._refuse(sender, address, reason)
            return
        node = self.nodes.get(sender)
        if node and node.session == hello.session:
            reply = self._welcome(node) if node.open else Unknown(hello.session)
            self._commands.append(Answer(sender, reply))
            return
        name = one_line(hello.machine.name, 100)[:200]
        if hello.role is not Role.CLIENT:
            name = self.roster.enrol(sender, hello, address).name
        if node is None or node.role is not hello.role:
            node = self.nodes[sender] = Node(sender, hello.role, name, address, hello.machine)
        elif node.present and node.role is Role.WORKER:
            self._lose(node, "restarted")
        node.name, node.address, node.machine, node.seal = name, address, hello.machine, hello.seal
        node.session, node.since, node.heard, node.open = hello.session, now, now, True
        node.number = node.printed = 0
        self._commands.append(Answer(sender, self._welcome(node)))

    def _welcome(self, node: Node) -> Welcome:
        return Welcome(node.session, node.name)

    def _refuse(self, sender: NodeId, address: Address, reason: str) -> None:
        self._commands.append(Answer(sender, Refused(reason)))
        self._log("refused", "warning", reason=reason, address=address.host, key=sender[:8])

    def _lose(self, node: Node, how: str) -> None:
        """Assume nothing more of a node. If it returns, it says again what it runs and holds."""
        if node.role is Role.WORKER and node.present:
            node.held = [f"{a.job.id} {a.task.id}" for a in node.attempts.values()]
            self._log(f"worker {how}", "warning", worker=node.name, tasks=len(node.attempts))
        self.placement.depart(node)
        node.open, node.orders = False, None
        node.stopping.clear()
        for attempt in list(node.attempts.values()):
            attempt.job.end(attempt)
        for job in self.jobs.values():
            job.forget(node)

    def _sweep(self, now: float) -> None:
        self._swept = now
        if now - self._saved >= 1:
            self._saved, self._saving = now, set(self.jobs)
        for node in [node for node in self.nodes.values() if now - node.heard > limits.LATE]:
            if node.role is not Role.CLIENT:
                if node.open:
                    self._lose(node, "is late")
            elif any(job.client is node for job in self.jobs.values()):
                node.present = False
            elif now - node.heard > limits.LOST:
                del self.nodes[node.id]
        for job in list(self.jobs.values()):
            if now - job.began > limits.LATE:
                job.awaited.clear()
            if now - job.client.heard > max(job.spec.wait, limits.LEASE):
                gone = Fault(Cause.UNFIT, "its client went away")
                self.finish(job, Update(job.id, State.CANCELLED, fault=gone), now, for_good=False)
            elif not job.awaited:
                self._fail(job, faults.overdue(job, self.nodes, self.placement.workers, now), now)

    # Workers

    def _hear_report(self, worker: Node, report: Report, now: float) -> None:
        if report.number <= worker.number:
            return
        if not worker.present:
            self.placement.arrive(worker)
            self._log("worker joined", worker=worker.name, address=worker.address.host)
            for client in (
                self.nodes.values() if self.placement.slots == worker.machine.slots else ()
            ):
                if client.role is Role.CLIENT:
                    self._informed.setdefault(client.id, {})
        worker.number, worker.sending = report.number, report.sending
        self._asking[worker.id] = worker
        orders = self._orders(worker)
        for printed in report.printed:
            self._relay(worker, printed)
        orders.printed = worker.printed
        # A job that this broker hasn't heard of may be on its way here from another.
        patient = now - worker.since < limits.LEASE
        over = [j for j in report.jobs if j not in self.jobs and (j in self._ended or not patient)]
        orders.drop += over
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
                self.placement.started.append(attempt)
        for job in () if report.ended else self.jobs.values():
            job.awaited.discard(worker.id)

    def _hear_progress(self, worker: Node, progress: Progress, now: float) -> None:
        attempt, job = worker.attempts.get(progress.attempt), self.jobs.get(progress.job)
        if attempt is None and job:
            task = job.find(progress.task)
            if task is None and job.awaited:
                return
            stale = progress.task.kind is Kind.REDUCE and progress.basis != job.basis
            if (
                task is None
                or progress.attempt in worker.stopping
                or progress.attempt in job.attempts
                or progress.phase is not Phase.RUNNING
                or job.finished(task)
                or task.car not in ("", worker.id)
                or not job.may_run(worker, task.id.kind)
                or len(task.attempts) > 1
                or (stale and job.versioned)
            ):
                self._stop(worker, progress.attempt)
                return
            attempt = Attempt(progress.attempt, job, task, worker, progress.basis, now, since=now)
            job.begin(attempt)  # it began in an earlier session, and is still of use
        if attempt:
            if attempt.phase is not progress.phase:
                if attempt.phase is Phase.FETCHING:
                    attempt.job.fetching = max(attempt.job.fetching, now - attempt.since)
                attempt.phase, attempt.since = progress.phase, now
            attempt.order, attempt.done = None, progress.done

    def _hear_outcome(self, worker: Node, outcome: Outcome, now: float) -> bool:
        """False asks for it again later."""
        if (job := self.jobs.get(outcome.job)) is None:
            return False
        if (task := job.find(outcome.task)) is None:
            return len(job.tasks[Kind.MAP]) == job.total
        attempt = worker.attempts.get(outcome.attempt)
        if attempt and attempt.task is not task:
            return True
        if outcome.fault:
            if attempt:
                error = outcome.fault.error if outcome.fault.cause > Cause.INPUT else "it raised"
                self._log(
                    "attempt failed", "warning", task=str(task.id), worker=worker.name, why=error
                )
                fault = faults.attempt_failed(attempt, outcome.fault, self.nodes, now)
                self._fail(job, fault, now, worker.name)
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
        if job.skipped > job.spec.skips and outcome.tally.skipped:
            where, record, error = outcome.tally.skipped[-1]
            error = f"more than {job.spec.skips} bad records; the last: {error[:1000]}"
            self._fail(job, Fault(Cause.RAISED, error, where, record), now, worker.name)
        return True

    def _relay(self, worker: Node, printed: Printed) -> None:
        job = self.jobs.get(printed.job)
        if printed.number > worker.printed and job and job.printed_size <= limits.MAX_PRINTED:
            text = printed.text[: limits.MAX_PRINTED - job.printed_size]
            job.printed_size += len(printed.text) + 20
            if job.printed_size > limits.MAX_PRINTED:
                text += f"\n(a job may print {limits.MAX_PRINTED >> 10} KiB; the rest is dropped)\n"
            job.printed.append(Printed(len(job.printed), job.id, printed.stream, text, worker.name))
            job.news = True
        worker.printed = max(worker.printed, printed.number)

    def _orders(self, worker: Node) -> Orders:
        if worker.orders is None:
            worker.orders = Orders(worker.session)
            self._ordered[worker.id] = worker
        return worker.orders

    def _stop(self, worker: Node, attempt: int) -> None:
        worker.stopping.add(attempt)
        self._orders(worker).stop.append(attempt)

    def _send_orders(self, now: float) -> None:
        for job in self.jobs.values():
            while job.stopped:
                attempt = job.stopped.pop()
                self._stop(attempt.worker, attempt.id)
        for attempt in self.placement.started:
            if attempt.order and attempt.id in attempt.worker.attempts:
                attempt.ordered = now
                self._orders(attempt.worker).start.append(attempt.order)
        self.placement.started.clear()
        for worker in self._ordered.values():
            if worker.orders and worker.open:
                self._commands.append(Answer(worker.id, worker.orders))
            worker.orders = None
        self._ordered.clear()

    # Clients

    def _hear_demand(self, client: Node, demand: Demand, now: float) -> None:
        if not client.present:
            client.present, client.since = True, now
        answers = self._informed.setdefault(client.id, {})
        for ending in demand.endings:
            end = Update(ending.job, ending.state)
            if ending.error:
                end.fault = Fault(Cause.INPUT, ending.error)
            if (job := self.jobs.get(ending.job)) is None:
                self._ended.setdefault(ending.job, end)
            elif job.client is client:
                self.finish(job, end, now)
            answers[ending.job] = end
        for wish in demand.wishes:
            answers[wish.job] = self._ended.get(wish.job)
            job = self.jobs.get(wish.job)
            if answers[wish.job] or not (job := job or self._accept(client, wish, now)):
                continue
            if job.client is not client:
                del answers[wish.job]
                continue
            job.extend(wish)
            for fault in wish.faults:
                if job.id in self.jobs:
                    self._fail(job, faults.fetch_failed(job, client, fault, self.nodes, now), now)

    def _accept(self, client: Node, wish: Wish, now: float) -> Job | None:
        saved = wish.checkpoint or Checkpoint()
        for share in () if wish.checkpoint else wish.spec.shares:
            if not (holders := self.roster.holders(share)):
                # A fleet that has only just started may not have met the share's cars yet.
                self._informed[client.id][wish.job] = Update(wish.job, unheld=share)
                return None
            saved.cars |= holders
        saved.cars = dict(sorted(saved.cars.items()))
        self._ended.pop(wish.job, None)
        job = self.jobs[wish.job] = Job(wish, client, saved, now)
        self._saving.add(job.id)
        self._log("job resumed" if wish.checkpoint else "job began", job=job.id, by=job.spec.sender)
        return job

    def _fail(self, job: Job, fault: Fault | None, now: float, worker: str = "") -> None:
        if fault:
            self.finish(job, Update(job.id, State.FAILED, fault=fault, worker=worker), now)

    def _send_outlooks(self, now: float) -> None:
        for job in self.jobs.values():
            # A client that is still reading its inputs goes by how far the maps have got.
            caught_up = job.total is None and 8 * (job.mapped - job.mapped_seen) > job.unheld
            if job.news or caught_up:
                self._informed.setdefault(job.client.id, {}).setdefault(job.id, None)
        for key, answers in self._informed.items():
            if (client := self.nodes.get(key)) and client.open:
                client.number += 1
                outlook = Outlook(client.session, client.number, self.placement.slots)
                for name, answer in answers.items():
                    if answer is None and name in self.jobs:
                        job = self.jobs[name]
                        answer = updates.update(job, now, checkpoint=name in self._saving)
                        job.news, job.mapped_seen = False, job.mapped
                        self._saving.discard(name)
                    outlook.updates += [answer] if answer else []
                self._commands.append(Answer(key, outlook))
        self._informed.clear()

    def _log(self, event: str, level: str = "info", **facts: object) -> None:
        self._commands.append(Log(level, event, facts))
