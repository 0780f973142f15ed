"""What the scheduler does, and what it costs, when only one thing is amiss."""

import pytest

from tests.sim.calm import SHARES, CalmFleet
from tests.sim.week import Week
from zmr.protocol.model import TaskId, TaskKind


def test_fifty_cars_with_sixty_files_each_all_start_at_once():
    fleet = CalmFleet(50, checking=False)
    fleet.start(*fleet.cars)
    fleet.wait(1)
    job = fleet.over_shares(splits=lambda: 60)
    job.length = 2
    fleet.submit(job)
    fleet.wait(1)
    assert all(fleet.world.machines[car].running for car in fleet.cars)


@pytest.mark.slow
def test_a_job_that_waits_for_a_car_costs_another_nothing():
    def seconds_for_short_maps(seed, *, beside_a_waiting_job):
        fleet = CalmFleet(3, seed=seed, checking=False)
        fleet.start("car0000", "car0001")
        if beside_a_waiting_job:
            fleet.submit(fleet.over_shares(splits=lambda: 2, wait=1000))
        fleet.wait(5)
        job = fleet.over_items(200)
        job.length = 0.03
        return fleet.result(fleet.submit(job)).stats.seconds

    alone, beside = (
        sum(seconds_for_short_maps(seed, beside_a_waiting_job=waiting) for seed in range(10))
        for waiting in (False, True)
    )
    assert beside < 1.05 * alone


def test_the_brokers_cost_grows_with_the_cars_and_not_with_their_files():
    def brokers_bytes_a_second(*, cars, files):
        fleet = CalmFleet(cars, checking=False)
        fleet.start(*fleet.cars)
        fleet.wait(1)
        fleet.world.bytes_through.clear()
        job = fleet.over_shares(splits=lambda: files)
        for its_own in job.files.values():  # The same records and seconds, over more files.
            its_own[0][3:] = [[]] * (files - 3)
        job.seconds = lambda task, rng: 3 / files if task.kind is TaskKind.MAP else 0.1
        stats = fleet.result(fleet.submit(job)).stats
        assert stats.maps == cars * files
        return fleet.world.bytes_through["broker"] / stats.seconds

    few = brokers_bytes_a_second(cars=5, files=3)
    assert brokers_bytes_a_second(cars=5, files=100) < 1.25 * few
    assert 2 * few < brokers_bytes_a_second(cars=20, files=3) < 5 * few


def test_each_car_is_in_by_the_end_of_its_first_contact_after_its_maps():
    week = Week(cars=30, between_trips=120)
    summary = week.play()
    assert (len(summary.cars), week.late) == (30, set())
    assert len(week.prompt) >= 29  # The job may end within the last car's contact.


def pay_brief_visits(fleet):
    for car in list(fleet.cars) * 30:
        fleet.start(car)
        fleet.wait(4)
        fleet.world.machines[car].crash()


def test_cars_that_always_leave_too_soon_end_the_job():
    fleet = CalmFleet(2)
    job = fleet.over_items(2)
    job.length = 100
    name = fleet.submit(job)
    pay_brief_visits(fleet)
    error = fleet.client.ends[name].end
    assert str(error).startswith("car0000, car0001 kept leaving too soon")


def test_a_part_that_fills_the_disk_out_of_range_says_so_after_a_restart():
    fleet = CalmFleet(1)
    fleet.start("car0000")
    job = fleet.over_shares(splits=lambda: 3, task_timeout=1000)
    job.length = 10
    name = fleet.submit(job)
    fleet.wait(3)
    fleet.world.out_of_range.add("car0000")
    fleet.wait(15)
    car = fleet.world.machines["car0000"]
    car.wake(car.pass_disk_limit)
    assert not car.store.jobs[name].local
    car.crash()
    fleet.start("car0000")
    fleet.world.out_of_range.clear()
    fleet.wait(2)
    assert str(fleet.client.ends[name].end).endswith("it passed the disk limit")


def test_a_long_task_on_a_car_that_keeps_dropping_out_is_waited_for():
    fleet = CalmFleet(1)
    fleet.start("car0000")
    job = fleet.over_shares(splits=lambda: 1, wait=10, task_timeout=1000)
    job.seconds = lambda task, rng: 150 if task.kind is TaskKind.MAP else 0.1
    name = fleet.submit(job)
    for _ in range(15):
        fleet.wait(5)
        fleet.world.out_of_range.add("car0000")
        fleet.wait(5)
        fleet.world.out_of_range.clear()
    assert fleet.result(name).stats.attempts == 5  # It lists, maps, packs, and reduces twice.


@pytest.mark.parametrize("unit", [0.1, 1, 10])
def test_tasks_that_differ_by_up_to_three_times_get_no_backup(unit):
    for seed in range(15):
        fleet = CalmFleet(2 + seed % 4, seed=seed, slots=1 + seed % 2)
        fleet.start(*fleet.cars)
        job = fleet.over_items(2 + seed, task_timeout=1000)
        job.seconds = lambda task, rng: unit * rng.choice([1, 3])
        assert fleet.result(fleet.submit(job)).stats.backups == 0


def test_results_that_keep_being_replaced_are_no_progress():
    """Each car hands over one result and leaves. The next makes other bytes, which void it."""
    fleet = CalmFleet(2, slots=2)
    job = fleet.over_items(8)
    job.is_random = True
    job.reducers = 2
    job.seconds = lambda task, rng: 100 if task == TaskId(TaskKind.REDUCE, 1) else 0.1
    name = fleet.submit(job)
    pay_brief_visits(fleet)
    assert "kept leaving too soon" in str(fleet.client.ends[name].end)


def test_an_order_that_goes_with_a_full_disk_is_not_waited_for():
    fleet = CalmFleet(2)
    fleet.start("car0000")
    job = fleet.over_shares(splits=iter([7, 1]).__next__)
    job.reducers = 1  # It goes to the first car, which has the most.
    name = fleet.submit(job)
    fleet.wait(5)  # Its part is collected, so the job no longer depends on its disk.
    fleet.start("car0001")
    car = fleet.world.machines["car0000"]

    def is_reducing():
        attempts = car.core.slots.attempts.values()
        return any(each.order.task.kind is TaskKind.REDUCE for each in attempts)

    assert fleet.world.run_until(is_reducing, 10)
    car.wake(car.pass_disk_limit)
    assert fleet.result(name, within=60).stats.records == 8


def test_a_car_that_starts_out_of_range_without_its_share_keeps_its_part_for_later():
    fleet = CalmFleet(1)
    fleet.start("car0000")
    job = fleet.over_shares(splits=lambda: 3, wait=100)
    job.length = 2
    name = fleet.submit(job)
    car = fleet.cars["car0000"]
    assert fleet.world.run_until(lambda: car.journals, 10)
    fleet.world.out_of_range.add(car.name)
    fleet.world.machines[car.name].crash()
    car.shares = ()
    fleet.start(car.name)
    fleet.wait(30)
    assert not car.maps_finished
    fleet.world.machines[car.name].crash()
    car.shares = SHARES
    fleet.start(car.name)
    fleet.world.out_of_range.clear()
    assert fleet.result(name).stats.records == 3
