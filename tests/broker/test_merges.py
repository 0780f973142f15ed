from itertools import count

from zmr.core.broker import Broker
from zmr.core.roster import Roster
from zmr.protocol.commands import SendToNode
from zmr.protocol.messages import (
    VERSION,
    ClientHeartbeat,
    Hello,
    JobRequest,
    Machine,
    Role,
    WorkerHeartbeat,
    WorkerOrders,
)
from zmr.protocol.model import Address, Blob, JobSpec, Outcome, Split, Tally, TaskKind


def blob(number):
    return Blob(number.to_bytes(16), 10_000)


def test_a_merge_of_other_attempts_does_not_count():
    """An earlier broker may have ordered one under the same number."""
    broker, numbers = Broker(Roster(dict.fromkeys(Role, b""), {}), 1), count(1)

    def tell(name, message):
        broker.handle(name, Address("", 0), message, 0)
        answers = [command.message for command in broker.step(0) if isinstance(command, SendToNode)]
        return [order for a in answers if isinstance(a, WorkerOrders) for order in a.start]

    def report(*ends, running=()):
        outcomes = [
            Outcome(attempt, "a", task, input_version, [blob(attempt)], Tally())
            for attempt, task, input_version in ends
        ]
        message = WorkerHeartbeat(1, next(numbers), ["a"], [])
        message.outcomes, message.ended = outcomes, list(running)
        return tell("car", message)

    for name, role in (("client", Role.CLIENT), ("car", Role.WORKER)):
        tell(name, Hello(VERSION, 1, role, b"", b"", Machine(name, 2)))
    splits = [Split(blob(1)), Split(blob(2))]
    tell(
        "client",
        ClientHeartbeat(1, [JobRequest("a", JobSpec(merge=True), 1, [blob(0)], 0, splits, 2)]),
    )
    [merge] = report(*((order.attempt, order.task, order.input_version) for order in report()))
    assert merge.task.kind is TaskKind.MERGE
    assert report((7, merge.task, merge.input_version + 1), running=[merge.attempt]) == []
    [reduce] = report((merge.attempt, merge.task, merge.input_version))
    assert [source.blob for source in reduce.inputs] == [blob(merge.attempt)]
