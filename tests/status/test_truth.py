"""The status says the same as a job's result, however the job has fared."""

import json
import random
import re
import signal
import time

import pytest

import zmr
from tests.conftest import share
from tests.jobs import total, until, words
from tests.status.test_facts import get, metrics

pytestmark = pytest.mark.slow
LOGS = zmr.lines("fleet://trips")


@pytest.fixture
def cluster(fleet):
    """Its car ada is on, and bob has left."""
    fleet.broker()
    for car in ("ada", "bob"):
        fleet.worker(car, share(fleet, car, {"a.log": f"{car}\n"}))
    fleet.joined("ada", "bob")
    fleet.stop("bob")
    with fleet.connect() as connected:
        yield connected


def shown(cluster, job):
    return next(each for each in cluster.status(job.id).jobs if each.id == job.id)


def states(cluster, job):
    return [part.state.value for part in shown(cluster, job).parts]


def test_the_car_on_which_a_job_fails_is_called_failed(fleet, cluster):
    job = zmr.submit(lambda line: int(line), None, LOGS, cluster=cluster)
    with pytest.raises(zmr.TaskError):
        job.result()
    assert states(cluster, job) == ["failed", "awaited"]
    assert shown(cluster, job).cars.failed == 1
    assert re.search(r"ada +failed .* ValueError", fleet.zmr("status", job.id).stdout)


@pytest.mark.parametrize("detach", [False, True])
def test_a_car_that_a_job_did_without_is_left_out(fleet, cluster, detach):
    job = zmr.submit(words, total, LOGS, cluster=cluster, partial=True, wait=3, detach=detach)
    assert job.result().missing == ["bob"]
    until(lambda: shown(cluster, job).state == "finished")
    cars = shown(cluster, job).cars
    assert states(cluster, job) == ["answered", "left out"]
    assert (cars.answered, cars.left_out, cars.failed, cars.awaited) == (1, 1, 0, 0)
    assert shown(cluster, job).seconds >= 3


def test_a_failing_detached_job_is_in_the_metrics_and_can_be_shown_once_cancelled(fleet, cluster):
    job = zmr.submit(words, total, LOGS, cluster=cluster, detach=True, every=3600, wait=2)
    until(lambda: shown(cluster, job).error and shown(cluster, job).cars.answered)
    assert metrics(fleet.page())["zmr_job_failing", job.id] == 1
    job.cancel()
    table = fleet.zmr("status", "words").stdout
    assert re.search(r"ada +answered.*\nbob +awaited.*\n\nwords .*: cancelled", table)
    assert "goes on waiting" not in table


def test_figures_from_an_earlier_answer_are_said_to_be(fleet, cluster):
    def counted(line):
        zmr.count("lines")
        yield line, random.randbytes(2_000_000)  # too large to be reduced unasked

    job = zmr.submit(counted, None, LOGS, cluster=cluster, detach=True, every=3600)
    until(lambda: shown(cluster, job).cars.answered)
    assert "No answer has been worked out" in fleet.zmr("status", job.id).stdout
    job.so_far()
    assert shown(cluster, job).detached.is_up_to_date
    fleet.worker("bob", share(fleet, "bob", {}))
    until(lambda: shown(cluster, job).cars.answered == 2)
    assert "Parts have changed since" in fleet.zmr("status", job.id).stdout
    assert job.so_far().counters == shown(cluster, job).counters == {"lines": 2}
    assert "Parts have changed since" not in fleet.zmr("status", job.id).stdout


def test_a_car_that_is_off_when_its_next_part_is_due_owes_it(fleet, cluster):
    job = zmr.submit(words, total, LOGS, cluster=cluster, detach=True, every=2)
    until(lambda: job.so_far())
    assert cluster.status().workers[0].owes == []
    fleet.stop("ada")
    until(lambda: shown(cluster, job).cars.overdue == 1)
    assert cluster.status().workers[0].owes == [job.id]
    assert re.search(r"ada +answered .* a newer part is due", fleet.zmr("status", job.id).stdout)
    assert metrics(fleet.page())["zmr_job_overdue_cars", job.id] == 1
    assert "The oldest part is from ada" in fleet.zmr("result", job.id, "--so-far").stderr


def test_a_name_means_the_detached_job_and_an_answer_so_far_is_no_job(fleet, cluster):
    kept = zmr.submit(words, total, LOGS, cluster=cluster, detach=True)
    own = zmr.submit(words, total, LOGS, cluster=cluster, wait=600)
    until(lambda: own.so_far())
    assert [job.id for job in cluster.status().jobs] == [own.id, kept.id]
    assert f"words ({kept.id})" in fleet.zmr("status", "words").stdout


def test_a_car_that_fails_in_a_detached_jobs_reduce_names_that_job(fleet, cluster):
    job = zmr.submit(words, lambda *_: time.sleep(1000), LOGS, cluster=cluster, detach=True)
    until(lambda: any("reduce" in task.task for task in cluster.status().workers[0].tasks))
    assert {task.job for task in cluster.status().workers[0].tasks} == {job.id}
    fleet.signal("ada", signal.SIGKILL)
    [held] = until(lambda: cluster.status().workers[0].held)
    assert held.endswith(f" of job {job.id}")


def test_a_standby_forgets_what_it_saw_once_the_first_broker_is_back(fleet):
    def jobs_on_standby():
        return json.loads(get(f"{fleet.page('standby')}status.json"))["jobs"]

    fleet.up(1).standby()
    fleet.joined("standby")
    with fleet.connect() as cluster:
        job = zmr.submit(lambda n: time.sleep(1000), None, [1], cluster=cluster)
        until(lambda: cluster.status().workers[0].tasks)
        fleet.stop("broker")
        until(lambda: job.id in fleet.log("standby"))
        assert len(jobs_on_standby()) == 1
        fleet.broker()
        until(lambda: fleet.log("standby").count('"event": "joined"') == 2)
    fleet.stop("broker")
    until(lambda: fleet.log("standby").count("broker listening") == 2)
    assert jobs_on_standby() == []
