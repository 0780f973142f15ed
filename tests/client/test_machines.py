"""On a machine with tight limits, a job works or says what stopped it. It never hangs."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import zmr
from tests.jobs import until
from tools.testbed import network
from zmr.protocol.messages import AdminAction
from zmr.store.zstd import zstd


def with_descriptors(count):
    return ["prlimit", f"--nofile={count}:{count}"]


def with_mounts(commands):
    if reason := network.unavailable():
        pytest.skip(reason)
    return ["unshare", "--mount", "sh", "-ec", f'{commands}; exec "$@"', "-"]


@pytest.mark.slow
def test_uncollected_results_use_up_no_descriptors(script):
    script(
        """
        import os, psutil, zmr
        pairs = lambda count: [(key, bytes([key % 256]) * 40_000) for key in range(count)]
        with zmr.LocalCluster(1, 2) as cluster:
            jobs = [zmr.submit(pairs, None, [128], reducers=32, cluster=cluster) for _ in range(12)]
            jobs.append(zmr.submit(pairs, None, [1200], reducers=400, cluster=cluster))
            for job in jobs:
                next(job.stream())
        assert [len(job.result()) for job in jobs] == [128] * 12 + [1200]
        assert os.listdir("home/scratch") == []
        """,
        before=with_descriptors(256),
    )


@pytest.mark.parametrize("death", [OSError(24, "Too many open files"), SystemExit()])
def test_whatever_kills_the_thread_ends_every_job_and_question(fleet, death):
    def die(*_):
        raise death

    with fleet.connect() as cluster, ThreadPoolExecutor() as threads:
        job = zmr.submit(lambda _: None, None, [0], cluster=cluster, wait=1000)
        question = threads.submit(cluster.ask, AdminAction.STATUS)
        until(lambda: cluster._core.questions)
        cluster._core.step = die
        for wait in (job.result, question.result):
            with pytest.raises(zmr.ClusterError, match=type(death).__name__):
                wait(timeout=30)
        with pytest.raises(zmr.ClusterError, match="closed"):
            cluster.ask(AdminAction.STATUS)


def test_too_few_descriptors_for_the_slots_is_not_blamed_on_memory(script):
    script(
        """
        import pytest, zmr
        with pytest.raises(zmr.ClusterError, match="Too many open files.*ulimit -n"):
            with zmr.LocalCluster(1, 64) as cluster:
                zmr.run(lambda n: [(n, n)], None, range(64), cluster=cluster)
        """,
        before=with_descriptors(256),
    )


def test_a_home_that_cannot_be_written_is_named(script):
    script(
        """
        import pytest, zmr
        with pytest.raises(zmr.ClusterError, match="Read-only file system; set ZMR_HOME"):
            zmr.run(lambda n: None, None, [0])
        """,
        before=with_mounts("mkdir home; mount -t tmpfs -o ro none home"),
    )


@pytest.mark.parametrize(
    ("kind", "limits"),
    [
        ("0::", {"memory.max": "1000000000", "cpu.max": "50000 100000"}),
        (
            ":memory:",
            {
                "memory/memory.limit_in_bytes": "1000000000",
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_a_workers_defaults_follow_its_cgroup(fleet, kind, limits):
    if kind not in Path("/proc/self/cgroup").read_text():
        pytest.skip("this machine has no such cgroups")
    commands = "mount -t tmpfs none /sys/fs/cgroup; mkdir /sys/fs/cgroup/cpu /sys/fs/cgroup/memory"
    for name, limit in limits.items():
        commands += f"; echo {limit} > /sys/fs/cgroup/{name}"
    options = ["--join", fleet.token("worker"), "--bind=127.0.0.1", "--port=0"]
    fleet.start("car", "zmr-worker", *options, before=with_mounts(commands))
    started = json.loads(until(lambda: fleet.log("car")).splitlines()[0])
    assert (started["slots"], started["memory"]) == (1, "500 MB")


def test_an_archive_with_a_long_window_is_read(run, tmp_path):
    options = {zstd.CompressionParameter.window_log: 30}
    with zstd.open(tmp_path / "trip.log.zst", "wb", options=options) as file:
        file.write(b"a\n")
    assert run(lambda line: [(line, 1)], None, zmr.lines(tmp_path)) == {"a": [1]}


def test_too_many_splits_are_refused_before_any_work(cluster, tmp_path):
    (tmp_path / "trip.log").write_text("a\n" * 600_000)
    for inputs in (range(600_000), zmr.lines(tmp_path)):
        with pytest.raises(zmr.InputError, match="500,000 splits"):
            zmr.submit(lambda _: None, None, inputs, split_size=1, cluster=cluster).cancel()


def test_on_windows_the_error_names_the_platforms_that_work():
    code = "import sys; sys.platform = 'win32'; sys.modules['fcntl'] = None; import zmr; zmr.run"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "runs on Linux" in done.stderr
