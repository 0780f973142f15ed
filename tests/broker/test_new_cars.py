from zmr.core.broker import Broker
from zmr.core.roster import Roster
from zmr.protocol.messages import VERSION, ClientHeartbeat, Hello, JobRequest, Machine, Role
from zmr.protocol.model import Address, JobSpec


def test_a_job_reads_all_the_cars_that_are_started_together():
    broker = Broker(Roster(dict.fromkeys(Role, b""), {}), 1)

    def tell(name, message, now):
        broker.handle(name, Address("", 0), message, now)
        broker.step(now)

    def start(car, now):
        tell(car, Hello(VERSION, 1, Role.WORKER, b"", b"", Machine(car, shares=("trips",))), now)

    start("one", 0)
    tell("client", Hello(VERSION, 1, Role.CLIENT, b"", b"", Machine("")), 0)
    tell(
        "client",
        ClientHeartbeat(
            1, [JobRequest("a", JobSpec(shares=("trips",), wait=0), 1, [], 0, [], None)]
        ),
        0,
    )
    start("two", 0.7)
    start("three", 1.4)
    job = broker.board.jobs["a"]
    broker.step(3)
    assert sorted(job.cars) == ["one", "three", "two"]
