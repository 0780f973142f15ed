"""Slow, far and metered links, on simulated time."""

import base64
import json

import pytest

from tests.sim.brokers import BrokerHost
from tests.sim.calm import CalmFleet
from tests.sim.world import Access
from zmr.core.worker.commands import TaskPrinted
from zmr.protocol import limits
from zmr.protocol.messages import LOG, AdminAction

CAR = "car0000"


def fleet_with(**link):
    fleet = CalmFleet(1, checking=False)
    fleet.world.access[CAR] = Access(**link)
    fleet.start(CAR)
    fleet.wait(10)
    return fleet


def is_present(fleet):
    return CAR in fleet.broker.core.members.workers.by_id


def times_late(fleet):
    return sum(getattr(line, "event", "") == "worker is late" for line in fleet.broker.log)


def seconds_until(fleet, condition):
    began = fleet.world.now
    assert fleet.world.run_until(condition, began + 1000)
    return fleet.world.now - began


def bytes_in(fleet, seconds):
    fleet.world.bytes_through.clear()
    fleet.wait(seconds)
    return fleet.world.bytes_through[CAR]


@pytest.mark.parametrize(("delay", "least", "most"), [(0, 1.4, 2.5), (0.35, 7, 9)])
def test_how_soon_a_car_is_late_follows_its_round_trip(delay, least, most):
    fleet = fleet_with(delay=delay)
    fleet.world.out_of_range = {CAR}
    assert least < seconds_until(fleet, lambda: not is_present(fleet)) < most


def test_a_large_report_neither_makes_its_car_late_nor_fills_the_link():
    fleet = fleet_with(rate=8000, delay=0.1)
    job = fleet.over_items(3)
    job.reducers = 2000
    job.length = 0.001
    fleet.result(fleet.submit(job), within=10_000)
    assert times_late(fleet) == 0
    assert fleet.world.access[CAR].longest_wait < limits.LATE


def test_a_car_that_rejoins_only_names_the_outputs_that_the_broker_has():
    fleet = fleet_with(rate=32_000)
    job = fleet.over_items(101, task_timeout=1000)
    job.reducers = 32
    job.seconds = lambda task, rng: 100 if task.number == 100 else 0.01
    name = fleet.submit(job)
    outputs = lambda: len(fleet.world.machines[CAR].core.jobs[name].outputs)  # noqa: E731
    seconds_until(fleet, lambda: name in fleet.world.machines[CAR].core.jobs and outputs() == 100)
    fleet.wait(5)
    fleet.world.out_of_range = {CAR}
    fleet.wait(3)
    fleet.world.out_of_range = set()
    assert bytes_in(fleet, 5) < 100 * 32 * 16 / 5
    assert times_late(fleet) == 1
    assert fleet.result(name).stats.retries == 0


def test_an_idle_car_behind_nat_beats_slowly_and_still_starts_at_once():
    open_lan, metered = fleet_with(), fleet_with(behind_nat=True)
    assert bytes_in(metered, 600) < bytes_in(open_lan, 600) / 20
    seconds = []
    for fleet in (open_lan, metered):
        fleet.wait(3)
        job = fleet.over_items(2)
        job.seconds = lambda task, rng: 5
        seconds.append(fleet.result(fleet.submit(job)).stats.seconds)
    assert seconds[1] < seconds[0] + 0.5
    assert times_late(metered) == 0


def test_a_resting_car_that_has_gone_is_missed_as_soon_as_a_job_needs_it():
    fleet = fleet_with(behind_nat=True)
    fleet.world.out_of_range = {CAR}
    fleet.submit(fleet.over_items(2))
    assert seconds_until(fleet, lambda: not is_present(fleet)) < limits.LATE + 1


def test_a_car_rests_while_its_job_only_waits_for_another():
    fleet = CalmFleet(2, checking=False)
    fleet.world.access[CAR] = Access(behind_nat=True)
    fleet.start(CAR)
    name = fleet.submit(fleet.over_shares(splits=lambda: 2, wait=1000))
    fleet.wait(30)
    assert bytes_in(fleet, 300) < 3000
    fleet.start("car0001")
    fleet.result(name, within=10)
    assert times_late(fleet) == 0


def test_a_car_behind_nat_spares_its_link_while_the_broker_is_off():
    fleet = fleet_with(behind_nat=True)
    fleet.broker.crash()
    fleet.wait(60)
    assert bytes_in(fleet, 600) < 600 / limits.REST * 200
    fleet.broker = BrokerHost(fleet.world, "broker", fleet.broker.disk).serve()
    assert seconds_until(fleet, lambda: is_present(fleet)) < limits.REST + 1


def test_a_session_goes_on_over_a_new_connection_but_not_under_a_new_broker():
    fleet = fleet_with()
    session = fleet.world.machines[CAR].core.session
    first = session.id
    session.uplink.hang_up()
    fleet.wait(5)
    assert (session.id, times_late(fleet)) == (first, 0)
    session.uplink.hang_up()
    fleet.broker = BrokerHost(fleet.world, "broker", fleet.broker.disk).serve()
    seconds_until(fleet, lambda: is_present(fleet))
    assert session.id == first + 1


def test_a_resting_car_answers_the_doctor_at_once():
    fleet = fleet_with(behind_nat=True)
    for _ in range(2):
        fleet.client.wake(fleet.client.ask, AdminAction.PROBE, "doctor")
        fleet.wait(1)
    assert json.loads(fleet.client.replies[-1].body) == [[CAR, "", True, False]]


def test_one_jobs_prints_use_a_far_link_well_and_hold_up_no_other_job():
    fleet = CalmFleet(1, slots=2, checking=False)
    fleet.start(CAR)
    fleet.wait(2)
    fleet.world.access[CAR] = Access(rate=32_000, delay=0.25)  # It drives off, still connected.
    talker = fleet.over_items(1, task_timeout=1000)
    talker.seconds = lambda task, rng: 500
    name = fleet.submit(talker)
    fleet.wait(10)
    worker = fleet.world.machines[CAR].core
    for _ in range(1000):
        text = base64.b85encode(fleet.world.rng.randbytes(720)).decode()
        worker.notice(TaskPrinted(name, LOG, text), 0)
    began = fleet.world.now
    fleet.result(fleet.submit(fleet.over_items(1)))
    printed = fleet.broker.core.state.jobs[name].printed
    assert len(printed) < 700
    seconds_until(fleet, lambda: len(printed) == 1000)
    assert 1000 * 720 / (fleet.world.now - began) > 32_000 / 2
