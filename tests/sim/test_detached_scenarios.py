"""Detached jobs, when only one thing is amiss."""

from copy import deepcopy

import pytest
from msgspec import msgpack

from tests.sim.calm import CalmFleet
from tests.sim.changing import ChangingJob
from tests.sim.keepers import KeeperHost, MemoryArchive
from tests.sim.nodes import spoiled
from zmr.protocol import limits, mail
from zmr.protocol.mail import Question, Request

CAR = "car0000"


class KeptFleet(CalmFleet):
    def __init__(self, cars, **options):
        super().__init__(cars)
        self.archive = MemoryArchive(self.world.rng)
        KeeperHost(self.world, self.archive, **options)

    def restart_keeper(self):
        self.world.machines["keeper"].crash()
        KeeperHost(self.world, self.archive)

    def detach(self, **spec):
        name = f"{len(self.jobs):02}"
        plain = self.over_shares(
            splits=lambda: 3, name=name, detached=True, wait=limits.FOREVER, **spec
        )
        job = self.jobs[name] = ChangingJob(plain.spec, plain.files)
        job.shared_paths = {0: "fleet://trips"}
        question, bundle = job.handover(name)
        self.end_of(question, bundle=bundle)
        return name

    def ask(self, request, name):
        return self.end_of(Question(request=request, job=name))

    def cars_behind(self, request, name):
        """The answer must be exact, and have every car."""
        ended = self.ask(request, name)
        summary = ended.end.answer.summary
        assert not summary.missing
        return self.jobs[name].check_answer(summary, ended.results)

    def add_a_file(self, name):
        job = self.jobs[name]
        job.past[CAR].append((job.files[CAR], self.world.now))
        job.files[CAR] = {0: [*job.files[CAR][0], [f"{CAR}/0/99/0"]]}

    def end_of(self, question, **options):
        ends = []
        self.client.wake(lambda: self.client.ask_keeper(question, ends.append, **options))
        assert self.world.run_until(lambda: ends, self.world.now + 100)
        return ends[0]


@pytest.mark.parametrize("every", [0, 1, 1000])
def test_a_car_that_has_lost_its_last_rounds_doesnt_set_the_keeper_back(every):
    fleet = KeptFleet(1)
    fleet.start(CAR)
    name = fleet.detach(every=every)
    fleet.ask(Request.RESULT, name)
    synced = deepcopy(fleet.cars[CAR].journals)
    fleet.add_a_file(name)
    if every != 1:
        fleet.ask(Request.REFRESH, name)
    fleet.wait(5)
    fleet.world.machines[CAR].crash()
    fleet.cars[CAR].journals = synced
    fleet.jobs[name].length = 100  # Its next round won't be in for a long time.
    fleet.start(CAR)
    fleet.wait(3)
    assert fleet.cars_behind(Request.SO_FAR, name) == set()


def test_a_part_that_is_damaged_on_its_car_is_made_again():
    fleet = KeptFleet(1)
    fleet.start(CAR)
    name = fleet.detach()
    car = fleet.world.machines[CAR]
    assert fleet.world.run_until(lambda: car.running, 10)
    fleet.world.out_of_range.add(CAR)
    fleet.wait(5)
    victim = car.core.detached.jobs[name].rounds.state.blobs[-1]
    car.store.hold(name, spoiled(victim, fleet.world.rng))
    fleet.world.out_of_range.clear()
    assert fleet.cars_behind(Request.RESULT, name) == set()


def test_jobs_that_wait_send_nothing_and_a_refresh_with_no_change_sends_little():
    def bytes_in_a_minute(fleet):
        fleet.wait(5)
        fleet.world.bytes_through.clear()
        fleet.wait(60)
        return fleet.world.bytes_through[CAR]

    unused, fleet = KeptFleet(2), KeptFleet(2)
    for each in (unused, fleet):
        each.start(CAR)
        each.wait(200)  # By now their messages' numbers are all of one length.
    alone = bytes_in_a_minute(unused)
    names = [fleet.detach() for _ in range(20)]
    assert bytes_in_a_minute(fleet) < 1.05 * alone

    fleet.jobs[names[0]].padding = 10_000
    fleet.add_a_file(names[0])
    sent = []
    for _ in range(2):
        fleet.wait(20)
        fleet.world.bytes_through.clear()
        fleet.ask(Request.REFRESH, names[0])
        fleet.wait(3)
        sent.append(fleet.world.bytes_through[CAR])
    assert sent[1] < 5000 < sent[0]


def test_a_car_that_needs_its_disk_gives_up_a_resting_jobs_files_but_not_its_answer():
    fleet = KeptFleet(1)
    fleet.start(CAR)
    name = fleet.detach()
    fleet.ask(Request.RESULT, name)
    car = fleet.world.machines[CAR]
    car.wake(car.pass_disk_limit)
    fleet.wait(5)
    assert len(car.store.jobs[name].local) == 1  # its program
    assert fleet.cars_behind(Request.RESULT, name) == set()
    del fleet.archive.rows[name, CAR], fleet.archive.receipts[name, CAR]
    fleet.restart_keeper()
    assert fleet.cars_behind(Request.RESULT, name) == set()


def test_a_part_that_has_grown_too_large_is_said_to_be_and_the_rounds_go_on():
    fleet = KeptFleet(1, limit=20_000)
    fleet.start(CAR)
    name = fleet.detach(every=1)
    fleet.ask(Request.RESULT, name)
    job = fleet.jobs[name]
    small = job.files[CAR]
    job.padding = 10_000
    fleet.add_a_file(name)
    fleet.wait(5)
    assert "no room for its part" in str(fleet.ask(Request.RESULT, name).end)
    assert "no room" in fleet.ask(Request.SO_FAR, name).end.answer.summary.stats.left_out[CAR]
    job.files[CAR] = small
    job.padding = 0
    fleet.wait(5)
    assert fleet.cars_behind(Request.RESULT, name) == set()


def test_a_refresh_reaches_the_cars_after_the_archive_is_restored_from_a_backup():
    fleet = KeptFleet(1)
    fleet.start(CAR)
    name = fleet.detach()
    backup = deepcopy(fleet.archive.rows)
    for request in [Request.REFRESH, Request.RESULT] * 3:
        fleet.ask(request, name)
    fleet.archive.rows = backup
    fleet.archive.receipts.clear()
    fleet.restart_keeper()
    fleet.add_a_file(name)
    fleet.ask(Request.REFRESH, name)
    assert fleet.cars_behind(Request.RESULT, name) == set()


def test_a_malformed_job_is_refused():
    fleet = KeptFleet(1)
    question, bundle = fleet.jobs[fleet.detach()].handover("02")
    question.description.index_size = 1 << 60
    assert "malformed" in str(fleet.end_of(question, bundle=bundle).end)
    question.job = "../elsewhere"
    assert mail.read(msgpack.encode(question), Question) is None
