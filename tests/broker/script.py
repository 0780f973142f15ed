"""Play a transcript to the real broker, with workers and a client that do only what they are told.

A line at the margin is something that happens. The indented lines below it are all that the broker
then does, and `tasks` shows where each task stands. These can happen:

    worker NAME [slots=N] [shares]     it starts, or starts again with nothing
    submit [maps=N] [reducers=N] [steps=N] [per_car=N] [shares] [combine] [partial] [wait=N]
    NAME finishes TASK [differently]   such as `ada finishes map 0`
    NAME fails TASK with CAUSE
    NAME leaves / NAME returns         it drives out of range, and keeps all that it has
    client fetches                     everything that is on offer
    broker restarts
    wait SECONDS
    tasks
"""

from itertools import count

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from zmr.core.broker.broker import Broker
from zmr.core.broker.roster import Roster
from zmr.core.channel import Channel
from zmr.core.nodes import Origin
from zmr.protocol.commands import Log, SendToNode
from zmr.protocol.messages import (
    VERSION,
    ClientReport,
    ClientUpdate,
    DeliveredPart,
    Hello,
    JobEnding,
    JobRequest,
    JobState,
    JobStatus,
    Machine,
    Role,
    Unknown,
    WorkerOrders,
    WorkerReport,
)
from zmr.protocol.model import (
    Address,
    Blob,
    Cause,
    Fault,
    JobSpec,
    Outcome,
    PartSummary,
    Phase,
    Progress,
    Split,
    StepSpec,
    Tally,
    TaskKind,
)

_JOB = "a"
_TICK = 0.25


def _origin(name):
    return Origin(name, Address("", 0), Channel())


def _blob(*name):
    return Blob(xxh3_128_digest(repr(name).encode()), 10_000)


class _Worker:
    def __init__(self, machine):
        self.machine = machine
        self.in_range = True
        self.orders = {}  # by attempt
        self.outputs = []
        self.untold = {}

    def report(self, session, number):
        active = [
            Progress(
                attempt=attempt,
                job=_JOB,
                task=order.task,
                input_version=order.input_version,
                phase=Phase.RUNNING,
            )
            for attempt, order in self.orders.items()
        ]
        return WorkerReport(
            session=session,
            number=number,
            jobs=[_JOB] if self.orders or self.outputs else [],
            active=active,
            outcomes=list(self.untold.values()),
        )

    def end(self, task, *, cause=None, salt=""):
        [order] = [order for order in self.orders.values() if str(order.task) == task]
        del self.orders[order.attempt]
        read = [source.blob.digest for source in order.inputs]
        blobs = [_blob(task, number, read, salt) for number in range(order.partitions)]
        outcome = Outcome(
            attempt=order.attempt,
            job=_JOB,
            task=order.task,
            input_version=order.input_version,
            blobs=[] if cause is not None else blobs,
            tally=Tally(),
            fault=None if cause is None else Fault(cause, "it went wrong"),
            seconds=1,
            part=PartSummary(paths=[0], matched=[0]) if order.task.kind is TaskKind.PART else None,
        )
        self.untold[order.attempt] = outcome
        if cause is None:
            self.outputs.append(outcome)

    def obey(self, orders):
        """Gives what was news."""
        for attempt in orders.heard:
            self.untold.pop(attempt, None)
        for attempt in orders.stop:
            if order := self.orders.pop(attempt, None):
                yield f"stop {order.task}"
        if orders.drop and (self.orders or self.outputs):
            self.orders.clear()
            self.outputs.clear()
            yield "drop the job"
        for order in orders.start:
            self.orders[order.attempt] = order
            holders = dict.fromkeys(order.peers[source.holder].name for source in order.inputs)
            reading = f", reading from {' and '.join(holders)}" if holders else ""
            yield f"run {order.task}{reading}{', record by record' if order.retry else ''}"


class _Client:
    def __init__(self):
        self.machine = Machine("client")
        self.request = None
        self.ending = None
        self.status = JobStatus(job=_JOB)
        self.checkpoint = None

    def report(self, session, number):
        if self.ending or not self.request:
            return ClientReport(session=session, endings=[self.ending] if self.ending else [])
        request = replace(self.request, checkpoint=self.checkpoint)
        return ClientReport(session=session, requests=[request])

    def fetch(self):
        self.request.results += [source.blob.digest for source in self.status.results]
        self.request.parts += [
            DeliveredPart(offer.car, offer.outcome) for offer in self.status.parts
        ]
        if self.status.summary:
            self.ending = JobEnding(_JOB, JobState.FINISHED)

    def hear(self, status):
        """Gives what was news."""
        before = set(_news(self.status))
        self.status = status
        self.checkpoint = status.checkpoint or self.checkpoint
        if status.cars:
            self.request.cars = status.cars
            self.request.knows_cars = True
        return [line for line in _news(status) if line not in before]


def _news(status):
    if status.waiting:
        yield f"waiting for {status.waiting}"
    for offer in status.parts:
        yield f"collect the part of {offer.car}"
    if status.results:
        holders = dict.fromkeys(status.peers[source.holder].name for source in status.results)
        yield f"fetch {len(status.results)} of the results from {' and '.join(holders)}"
    if status.summary:
        missing = ", ".join(status.summary.missing)
        yield f"that is all{f', without {missing}' if missing else ''}"
    if status.fault:
        cause = status.fault.error.partition(";")[0].replace("\n", " ")
        yield f"the job has failed: {cause}"


class Play:
    def __init__(self):
        self._now = 0.0
        self._born = 0.0
        self._roster = {}
        self.client = _Client()
        self.nodes = {"client": self.client}
        self._sessions = {}
        self._numbers = count(1)
        self._said = []
        self._restart()

    def do(self, line):
        """Gives what the broker did."""
        words = line.split()
        options = dict(word.partition("=")[::2] for word in words)
        match words:
            case ["worker", name, *_]:
                shares = ("trips",) if "shares" in options else ()
                machine = Machine(name, slots=int(options.get("slots", 1)), shares=shares)
                self.nodes[name] = _Worker(machine)
                self._sessions.pop(name, None)
            case ["submit", *_]:
                self.client.request = _request(options)
            case [name, "finishes", *task, "differently"]:
                self.nodes[name].end(" ".join(task), salt="differently")
            case [name, "finishes", *task]:
                self.nodes[name].end(" ".join(task))
            case [name, "fails", *task, "with", cause]:
                self.nodes[name].end(" ".join(task), cause=Cause[cause])
            case [name, "leaves" | "returns" as move]:
                self.nodes[name].in_range = move == "returns"
            case ["client", "fetches"]:
                self.client.fetch()
            case ["broker", "restarts"]:
                self._restart()
            case ["wait", seconds]:
                for _ in range(round(float(seconds) / _TICK)):
                    self._now += _TICK
                    self._exchange()
            case ["tasks"]:
                return self._tasks()
            case _:
                raise ValueError(line)
        for _ in range(3):
            self._exchange()
        said, self._said = self._said, []
        return said

    def _restart(self):
        roster = Roster(dict.fromkeys(Role, b""), self._roster)
        self._broker = Broker(roster, epoch=next(self._numbers))
        self._born = self._now

    def _exchange(self):
        now = self._now - self._born
        for name, node in self.nodes.items():
            if getattr(node, "in_range", True):
                if name not in self._sessions:
                    self._greet(name, node, now)
                report = node.report(self._sessions[name], next(self._numbers))
                self._broker.handle(_origin(name), report, now)
        commands = self._broker.step(now)
        self._broker.check()
        for command in commands:
            if isinstance(command, SendToNode):
                self._deliver(command.node, command.message)
            elif isinstance(command, Log) and command.event == "worker is late":
                self._said.append(f"{command.facts['worker']} is late")

    def _greet(self, name, node, now):
        self._sessions[name] = next(self._numbers)
        role = Role.CLIENT if node is self.client else Role.WORKER
        hello = Hello(
            version=VERSION,
            session=self._sessions[name],
            role=role,
            token=b"",
            ticket_key=b"",
            machine=node.machine,
        )
        self._broker.handle(_origin(name), hello, now)
        if role is Role.WORKER:
            node.untold = {outcome.attempt: outcome for outcome in node.outputs}

    def _deliver(self, name, message):
        node = self.nodes[name]
        news = []
        if isinstance(message, Unknown):
            del self._sessions[name]
        elif isinstance(message, WorkerOrders) and node.in_range:
            news = node.obey(message)
        elif isinstance(message, ClientUpdate):
            news = [line for status in message.jobs for line in node.hear(status)]
        self._said += [f"to {name}: {line}" for line in news]

    def _tasks(self):
        job = self._broker.state.jobs[_JOB].scheduled
        lines = []
        for task in (task for stage in job.stages for task in stage.tasks.values()):
            where = [attempt.worker for attempt in task.attempts]
            where += [task.holder] if task.holder else []
            where += ["client"] if task.delivered else []
            state = f"{task.state.name:<9}{', '.join(where)}"
            lines.append(f"{task.id!s:<20}{state}".rstrip())
        return lines


def _request(options):
    maps = int(options.get("maps", 0))
    steps = [
        StepSpec(per_car=number < int(options.get("per_car", 0)), combines="combine" in options)
        for number in range(int(options.get("steps", 1)))
    ]
    spec = JobSpec(
        steps=tuple(steps),
        shares=("trips",) if "shares" in options else (),
        has_splits=maps > 0,
        remote=True,
        wait=float(options.get("wait", 30)),
        partial="partial" in options,
    )
    return JobRequest(
        job=_JOB,
        spec=spec,
        reducers=int(options.get("reducers", 1)),
        program=[_blob("program")],
        splits=[Split(blob=_blob("split", number)) for number in range(maps)],
        total=maps,
    )


def replayed(transcript):
    """The transcript, with what the broker does now in place of what it says."""
    play = Play()
    lines = []
    for line in transcript.splitlines():
        if not line.startswith(" "):
            lines.append(line)
        if line[:1].isalpha():
            lines += [f"    {said}" for said in play.do(line)]
    return "\n".join(lines) + "\n"
