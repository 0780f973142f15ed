"""Real daemons crash, freeze and drive away, and the answer is still exact."""

import ctypes
import glob
import os
import signal
import subprocess
import time
from collections import Counter

import psutil
import pytest

import zmr
from tests.conftest import share
from tests.jobs import until

COUNT = 16
EXPECTED = {key: list(range(key, COUNT, 3)) for key in range(3)}


def submit(cluster, seconds=0.25, **options):
    def fn_map(n):
        print(n)
        zmr.count("maps")
        time.sleep(seconds)
        yield n % 3, n

    return zmr.submit(fn_map, None, range(COUNT), cluster=cluster, **options)


def under_way(job, maps=3):
    until(lambda: job._run.status.maps.done >= maps)


def exact(job):
    result = job.result()
    assert (result, result.counters) == (EXPECTED, {"maps": COUNT})
    return result


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_worker_is_killed_frozen_or_stopped(fleet, fault):
    with fleet.up(3).connect() as cluster:
        under_way(job := submit(cluster), 6)
        if fault is signal.SIGTERM:
            fleet.processes["car1"].terminate()
            assert fleet.processes["car1"].wait() == 0
            until(lambda: "worker left" in fleet.log("broker"))
        else:
            fleet.signal("car1", fault)
        assert exact(job).stats.retries
        if fault is signal.SIGSTOP:
            fleet.signal("car1", signal.SIGCONT)
            until(lambda: fleet.log("broker").count("worker joined") == 4)


def test_a_straggler_gets_a_backup(fleet):
    def fn_map(n):
        time.sleep(1000 if "/car1/" in os.getcwd() else 0.05)
        yield n % 3, n

    def fn_reduce(key, values):
        time.sleep(1000 if "/car2/" in os.getcwd() else 0)
        return values

    with fleet.up(3).connect() as cluster:
        result = zmr.run(fn_map, None, range(COUNT), cluster=cluster)
        assert (result, result.stats.backups) == (EXPECTED, 1)
        result = zmr.run(lambda n: [(n, n)], fn_reduce, range(30), cluster=cluster)
        assert (len(result), result.stats.backups) == (30, 1)


def test_a_worker_that_returns_is_not_asked_again_for_what_it_holds(fleet, capsys):
    with fleet.up(1).connect() as cluster:
        under_way(job := submit(cluster, 0.1))
        fleet.signal("car1", signal.SIGSTOP)
        until(lambda: "worker is late" in fleet.log("broker"))
        fleet.signal("car1", signal.SIGCONT)
        exact(job)
    assert len(capsys.readouterr().out.splitlines()) == COUNT


@pytest.mark.parametrize("successor", ["restart", pytest.param("standby", marks=pytest.mark.slow)])
def test_the_job_outlives_its_broker(fleet, capsys, successor):
    fleet.up(2)
    if successor == "standby":
        fleet.standby()
        fleet.joined("standby")
    with fleet.connect() as cluster:
        under_way(job := submit(cluster), 6)
        fleet.processes["broker"].kill()
        fleet.processes["broker"].wait()
        if successor == "restart":
            fleet.broker()
        exact(job)
        runs = Counter(line.split()[1] for line in capsys.readouterr().out.splitlines())
        assert sum(count > 1 for count in runs.values()) <= 2
        if successor == "standby":
            fleet.broker()
            until(lambda: "standing by" in fleet.log("standby"))
            exact(submit(cluster, 0))


@pytest.mark.slow
def test_a_stalled_broker_blames_nobody(fleet):
    with fleet.up(2).connect() as cluster:
        under_way(job := submit(cluster))
        fleet.signal("broker", signal.SIGSTOP)
        until(lambda: "no broker answers" in fleet.log("car1"))
        fleet.signal("broker", signal.SIGCONT)
        assert exact(job).stats.retries == 0
    assert "is late" not in fleet.log("broker")


@pytest.mark.slow
def test_all_workers_are_replaced_or_none_is(fleet):
    with fleet.up(2).connect() as cluster:
        under_way(job := submit(cluster, 0.1))
        for name in ("car1", "car2"):
            fleet.signal(name, signal.SIGKILL)
        fleet.worker("car3", "--slots", 4)
        exact(job)
        under_way(job := submit(cluster, wait=1))
        fleet.signal("car3", signal.SIGKILL)
        with pytest.raises(zmr.ClusterError, match="no worker came in 1 s"):
            job.result()


def test_dropping_out_spends_no_retries(fleet):
    with fleet.up(1).connect() as cluster:
        job = submit(cluster, 0.1)
        for _ in range(4):
            under_way(job, 1)
            fleet.signal("car1", signal.SIGKILL)
            fleet.processes["car1"].wait()
            fleet.worker("car1")
            fleet.joined("car1")
        exact(job)


@pytest.mark.slow
def test_a_held_gil_and_a_jumping_clock_trouble_nobody(fleet, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import itertools, time\n"
        "days = itertools.cycle([86400, -86400])\n"
        "time.time = lambda real=time.time: real() + next(days)\n"
    )
    fleet.broker(env={"PYTHONPATH": str(tmp_path)})
    fleet.worker("car1", env={"PYTHONPATH": str(tmp_path)})
    with fleet.connect() as cluster:
        result = zmr.run(lambda n: [(n, ctypes.PyDLL(None).sleep(6))], None, [1], cluster=cluster)
    assert (result, result.stats.retries) == ({1: [0]}, 0)
    assert "is late" not in fleet.log("broker")


def test_a_truncated_output_is_made_again(fleet):
    def items():
        yield 0
        [output] = until(lambda: glob.glob(f"{fleet.folder}/car*/home/scratch/*/*/blobs/*"))
        os.truncate(output, 1000)
        yield 1

    with fleet.up(2).connect() as cluster:
        result = zmr.run(lambda n: [(n, bytes(500_000))], None, items(), cluster=cluster)
    assert result == {0: [bytes(500_000)], 1: [bytes(500_000)]}
    assert result.stats.retries


@pytest.mark.slow
def test_a_large_result_does_not_touch_the_broker(fleet):
    with fleet.up(2).connect() as cluster:
        exact(submit(cluster, 0))
        broker = psutil.Process(fleet.processes["broker"].pid)
        before = broker.memory_info().rss
        job = zmr.submit(lambda n: [(n, n)], lambda *_: bytes(10**6), range(500), cluster=cluster)
        assert sum(len(value) for _, value in job.stream()) == 500 * 10**6
        assert broker.memory_info().rss - before < 2 * 10**6


def test_ctrl_c_exits_though_the_broker_is_gone(fleet):
    caller = fleet.up(1).script("""
        import time, zmr
        zmr.run(lambda n: print("running") or time.sleep(1000), None, [1], wait=1000)
    """)
    caller.stdout.readline()
    fleet.processes["broker"].kill()
    caller.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in caller.communicate()[1]


def test_a_killed_fork_server_is_replaced(fleet):
    with fleet.up(1).connect() as cluster:
        under_way(job := submit(cluster, 0.05))
        fleet.family("car1")[1].kill()
        exact(job)


# In namespaces

BULKY = """
    import random, sys, time, zmr
    size, seconds = int(sys.argv[1]), float(sys.argv[2])
    def fn_map(n):
        time.sleep(seconds)
        print("mapped")
        return [(key, random.Random(n).randbytes(size)) for key in range(6)]
    try:
        result = zmr.run(fn_map, lambda _, values: values[-1][:9], range(8), wait=20)
        assert result == dict.fromkeys(range(6), random.Random(7).randbytes(size)[:9])
        print(result.stats.left_out)
    except zmr.Error as error:
        print(repr(error))
"""


def test_a_full_disk_moves_the_work_or_names_worker_and_folder(cars):
    cars.host("car1").sh(f"mount -t tmpfs -o size=3m none {cars.folder}/car1")
    cars.up(1, "--disk=1G")
    error = cars.run(BULKY, 200_000, 0).splitlines()[-1]
    assert error.startswith("ClusterError(")
    assert f"car1: can't write to {cars.folder}/car1/home/scratch" in error
    cars.worker("car2")
    cars.joined("car2")
    assert "{'car1': \"can't write" in cars.run(BULKY, 600_000, 0)  # so that one map is too many


@pytest.mark.slow
def test_a_transfer_resumes_after_resets(cars):
    cars.up(2).host("car1").shape("20mbit")
    job = cars.script(BULKY, 200_000, 0)
    for limit in (1_000_000, 1_500_000):
        until(lambda limit=limit: sum(cars.host("car1").traffic()) > limit)
        rule = "type filter hook input priority 0; tcp dport 7471 counter reject with tcp reset"
        cars.host("car1").sh(f"nft 'table ip resets {{ chain in {{ {rule}; }}; }}'")
        listing = [*cars.host("car1").enter, "nft", "list", "ruleset"]
        until(lambda listing=listing: b"packets 0" not in subprocess.check_output(listing))
        cars.host("car1").drop()
    assert job.communicate()[0].endswith("{}\n")


@pytest.mark.slow
def test_a_worker_is_heard_again_after_a_long_unplug(cars):
    cars.up(1).network.cut([cars.host("car1")])
    until(lambda: "no broker answers" in cars.log("car1"))
    cars.network.cut()
    assert cars.run(BULKY, 10, 0).endswith("{}\n")


@pytest.mark.slow
def test_work_moves_when_two_cars_cannot_reach_each_other(cars):
    cars.up(2).network.cut([cars.host("car1")], [cars.host("car2")])
    assert cars.run(BULKY, 10, 0).endswith("{}\n")
    cars.block_relay()
    assert "can't fetch from car" in cars.run(BULKY, 10, 0).splitlines()[-1].partition("{")[2]


@pytest.mark.slow
def test_two_cars_with_data_that_cannot_meet_are_named(cars):
    cars.up(0)
    for car in ("car1", "car2"):
        cars.worker(car, share(cars, car, {"a": "\n".join(f"{car}{n}" for n in range(99))}))
    cars.joined("car1", "car2")
    cars.network.cut([cars.host("car1")], [cars.host("car2")])
    cars.block_relay()
    job = cars.script(
        "import zmr; zmr.run(lambda s: [(s, 1)], None, zmr.lines('fleet://trips'), wait=1)"
    )
    assert "car1 can't fetch from car2" in job.communicate()[1]


@pytest.mark.slow
def test_a_broker_on_each_side_of_a_partition(cars):
    cars.up(2).standby()
    cars.joined("standby")
    job = cars.script(BULKY, 1000, 0.3)
    for _ in range(3):
        job.stdout.readline()
    cars.network.cut([cars.host("broker"), cars.host("car1")])
    assert job.communicate()[0].endswith("{}\n")
    assert "taking over" in cars.log("standby")
    cars.network.cut()
    until(lambda: "standing by" in cars.log("standby"))
    assert cars.run(BULKY, 10, 0).endswith("{}\n")
