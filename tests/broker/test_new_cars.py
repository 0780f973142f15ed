from zmr.broker.core import Broker
from zmr.broker.roster import Roster
from zmr.protocol.messages import VERSION, Demand, Hello, Machine, Role, Wish
from zmr.protocol.work import Address, JobSpec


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
        "client", Demand(1, [Wish("a", JobSpec(shares=("trips",), wait=0), 1, [], 0, [], None)]), 0
    )
    start("two", 0.7)
    start("three", 1.4)
    job = broker.board.jobs["a"]
    broker.step(3)
    assert sorted(job.cars) == ["one", "three", "two"]
