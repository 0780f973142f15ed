"""What an event costs the broker, with simulated workers that take a second over each task."""

import heapq
import random
import time
from statistics import median

from zmr.core.broker.broker import Broker
from zmr.core.broker.roster import Roster
from zmr.core.channel import Channel
from zmr.core.nodes import Origin
from zmr.protocol import limits
from zmr.protocol.commands import SendToNode
from zmr.protocol.messages import (
    VERSION,
    ClientReport,
    Hello,
    JobRequest,
    Machine,
    Role,
    WorkerOrders,
    WorkerReport,
)
from zmr.protocol.model import (
    Address,
    Blob,
    JobSpec,
    Outcome,
    Phase,
    Progress,
    Split,
    Tally,
    TaskKind,
)

HERE, REDUCERS = Address("", 0), 8


def seconds_for_an_event(workers, tasks):
    """One job from its offer to its last reduce. An event is a message, and the step after it."""
    broker, rng = Broker(Roster(dict.fromkeys(Role, b""), {}), epoch=1), random.Random(0)
    queues = {f"car{number}": [] for number in range(workers)}  # orders; the first is running
    ends, agenda = dict.fromkeys(queues, 0.0), [(rng.random() / 2, name) for name in queues]
    spent = events = reduced = 0
    channel = Channel()

    def tell(name, message, now):
        nonlocal spent, events
        began = time.perf_counter()
        broker.handle(Origin(name, HERE, channel), message, now)
        commands = broker.step(now)
        spent, events = spent + time.perf_counter() - began, events + 1
        for command in commands:
            if isinstance(command, SendToNode) and isinstance(command.message, WorkerOrders):
                orders, queue = command.message, queues[command.node]
                queue[:] = [order for order in queue if order.attempt not in orders.stop]
                if orders.start and not queue:
                    ends[command.node] = now + rng.uniform(0.5, 1.5)
                queue += [order for order in orders.start if order not in queue]

    for name in [*queues, "client"]:
        role = Role.WORKER if name in queues else Role.CLIENT
        tell(
            name,
            Hello(
                version=VERSION,
                session=1,
                role=role,
                token=b"",
                ticket_key=b"key",
                machine=Machine(name),
            ),
            0,
        )
    splits = [Split(blob=Blob(rng.randbytes(16), 100)) for _ in range(tasks)]
    request = JobRequest(
        job="a",
        spec=JobSpec(),
        reducers=REDUCERS,
        program=[splits[0].blob],
        splits=splits,
        total=tasks,
    )
    heapq.heapify(agenda := [*agenda, (0.5, "client")])
    while reduced < REDUCERS:
        now, name = heapq.heappop(agenda)
        wake = now + limits.HEARTBEAT
        if name == "client":
            tell(name, ClientReport(session=1, requests=[request]), now)
            request.splits = []
        else:
            queue, report = (
                queues[name],
                WorkerReport(session=1, number=events + 1, jobs=["a"] if now > 1 else []),
            )
            if queue and now >= ends[name]:
                order, ends[name] = queue.pop(0), now + rng.uniform(0.5, 1.5)
                count = 1 if order.task.kind is TaskKind.REDUCE else REDUCERS
                blobs = [Blob(rng.randbytes(16), 100) for _ in range(count)]
                report.outcomes = [
                    Outcome(
                        attempt=order.attempt,
                        job="a",
                        task=order.task,
                        input_version=order.input_version,
                        blobs=blobs,
                        tally=Tally(),
                        seconds=1,
                    )
                ]
                reduced += count == 1
            for order in queue:
                phase = Phase.RUNNING if order is queue[0] else Phase.WAITING
                report.active.append(
                    Progress(
                        attempt=order.attempt,
                        job="a",
                        task=order.task,
                        input_version=order.input_version,
                        phase=phase,
                    )
                )
            tell(name, report, now)
            wake = min(wake, max(now, ends[name])) if queue else wake
        heapq.heappush(agenda, (wake, name))
    return spent / events


def broker():
    small = median(seconds_for_an_event(10, 1000) for _ in range(9))
    large = seconds_for_an_event(1000, 100_000)
    figures = f"{1e6 * large:.0f} µs / {1e6 * small:.0f} µs = {large / small:.2f}"
    yield "an event: 1,000 workers / 10 workers", figures
