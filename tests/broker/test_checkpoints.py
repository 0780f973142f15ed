from zmr.core.broker import Broker
from zmr.core.owner import Client
from zmr.core.roster import Roster
from zmr.protocol.commands import SendToBroker, SendToNode
from zmr.protocol.messages import (
    VERSION,
    ClientHeartbeat,
    ClientUpdate,
    Hello,
    JobRequest,
    Machine,
    Role,
    WorkerHeartbeat,
)
from zmr.protocol.model import Address, Blob, JobSpec, Split
from zmr.store.blob_store import BlobStore


def test_the_client_learns_of_each_worker_as_soon_as_it_has_work():
    """The next broker waits only for these workers, and would redo what any other holds."""
    broker, known = Broker(Roster(dict.fromkeys(Role, b""), {}), 1), []

    def join(name, role, message):
        broker.handle(name, Address("", 0), Hello(VERSION, 1, role, b"", b"", Machine(name)), 0)
        broker.handle(name, Address("", 0), message, 0)
        for command in broker.step(0):
            if isinstance(command, SendToNode) and isinstance(command.message, ClientUpdate):
                known.extend(u.checkpoint.workers for u in command.message.updates if u.checkpoint)

    splits = [Split(Blob(bytes([n]) * 16, 1)) for n in range(9)]
    join(
        "client",
        Role.CLIENT,
        ClientHeartbeat(1, [JobRequest("a", JobSpec(), 1, [splits[0].blob], 0, splits, 9)]),
    )
    for name in ("one", "two"):
        join(name, Role.WORKER, WorkerHeartbeat(1, 1, [], []))
    assert known == [[], ["one"], ["one", "two"]]


def test_a_job_that_changes_broker_keeps_its_age(tmp_path):
    hello = Hello(VERSION, 1, Role.CLIENT, b"", b"", Machine("client"))
    client = Client(hello, BlobStore(tmp_path), compress=False)
    client.submit("a", JobSpec(), 0)
    for start in (0, 7):
        broker = Broker(Roster(dict.fromkeys(Role, b""), {}), start)
        for tick in range(8):
            now = start + tick / 4
            for command in client.step(now):
                if isinstance(command, SendToBroker):
                    broker.handle("client", Address("", 0), command.message, now)
            for command in broker.step(now):
                if isinstance(command, SendToNode):
                    client.hear(command.message, now)
    assert broker.board.facts(10)["jobs"][0]["seconds"] == 10
