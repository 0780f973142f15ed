import pytest

from tests.broker.script import Play
from tests.sim.calm import CalmFleet


def test_the_client_learns_of_each_worker_as_soon_as_it_has_work():
    """The next broker waits only for these workers, and would redo what any other holds."""
    play = Play()
    known = []
    for line in ("submit maps=9", "worker one", "worker two"):
        play.do(line)
        known.append(play.client.checkpoint.workers)
    assert known == [[], ["one"], ["one", "two"]]


def test_a_job_that_changes_broker_keeps_its_age():
    fleet = CalmFleet(0)
    fleet.submit(fleet.over_items(1, wait=100))
    fleet.wait(7)
    fleet.broker.serve()
    fleet.wait(3)
    [job] = fleet.broker.core.status.fleet(fleet.broker.now).jobs
    assert job.seconds == pytest.approx(10, abs=0.3)
