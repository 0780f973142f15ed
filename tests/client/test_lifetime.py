"""Where `zmr.run` can be called from, and what is left afterwards."""

import asyncio
import itertools
import os
import signal
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import zmr
from tests.conftest import alive
from tests.jobs import meet, total, until, words

BUSY = """
    import os, subprocess, time, zmr
    def forever(n):
        subprocess.Popen(["sleep", "1000"])
        for _ in range(100):
            yield n, os.urandom(1000)
        print("running")
        time.sleep(1000)
"""


def scratch(script):
    return list((script.folder / "home" / "scratch").iterdir())


def test_a_script_needs_no_guard_and_hears_nothing_from_zmr(script):
    out = script("""
        import logging, structlog, threading, zmq, zmr
        mine = zmq.Context.instance().socket(zmq.PULL)
        threading.Thread(target=mine.recv, daemon=True).start()
        print(dict(zmr.run(lambda s: [(s, 1)], None, ["b", "a"])))
        assert not structlog.is_configured() and not logging.root.handlers
    """)
    assert (out, script.stderr, scratch(script)) == ("{'a': [1], 'b': [1]}\n", "", [])


def test_a_module_may_run_a_job_as_it_is_imported(script):
    (script.folder / "eager.py").write_text(
        "import zmr\ndef pair(n): yield n, n\nresult = zmr.run(pair, None, [1])\n"
    )
    assert script("import eager; print(eager.result)") == "{1: [1]}\n"


def test_a_cached_function_from_main_works(script):
    script("""
        import functools, zmr
        @functools.cache
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        assert zmr.run(lambda n: [(n, fib(n))], None, [50]) == {50: [12586269025]}
    """)


def test_local_tasks_see_the_callers_folder_and_environment(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GEAR", "low")
    result = run(lambda _: [(os.getcwd(), os.environ["GEAR"])], None, [0])
    assert result == {str(tmp_path): ["low"]}


def test_threads_and_asyncio_run_jobs_side_by_side(run, tmp_path):
    async def job(n):
        return run(lambda n: meet(tmp_path, n, 3) or [(n, n)], total, [n])

    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda n: asyncio.run(job(n)), range(3)))
    assert results == [{0: 0}, {1: 1}, {2: 2}]


@pytest.mark.parametrize("shape", ["items", "generator", "one file", "many files"])
def test_every_slot_gets_work(run, tmp_path, shape):
    (here := tmp_path / "met").mkdir()
    (data := tmp_path / "data").mkdir()
    for number in range(2000 if shape == "many files" else 1):
        (data / str(number)).write_text("line\n" * (1 if shape == "many files" else 300))
    inputs = {"items": range(10), "generator": iter(range(10))}.get(shape, zmr.lines(data))
    result = run(lambda _: meet(here, os.getpid(), 3), None, inputs)
    assert len(result.stats.workers) == 3
    assert result.stats.maps < 100


def test_a_job_can_be_waited_on_and_cancelled(cluster, run):
    read = itertools.count()
    job = zmr.submit(lambda _: time.sleep(1000), None, read, cluster=cluster)
    with pytest.raises(TimeoutError):
        job.result(timeout=0.3)
    assert job.status() == "running"
    job.cancel()
    with pytest.raises(zmr.Cancelled):
        job.result()
    assert job.status() == "cancelled"
    assert run(words, total, ["a"]) == {"a": 1}
    assert next(read) < 10_000_000  # an endless input is read only a little ahead


def test_ctrl_c_cancels_the_job_and_the_next_one_works(script):
    process = script.start(
        BUSY
        + """
    try:
        zmr.run(forever, None, range(9))
    except KeyboardInterrupt:
        print("next:", zmr.run(lambda n: [(n, n)], None, [1]))
        input()
    """
    )
    assert process.stdout.readline() == "[local-1] running\n"
    process.send_signal(signal.SIGINT)
    assert next(line for line in process.stdout if "next" in line) == "next: {1: [1]}\n"
    family = psutil.Process(process.pid)
    until(lambda: "sleep" not in [child.name() for child in alive(family.children(True))])


def test_a_killed_caller_leaves_nothing(script):
    process = script.start(BUSY + "    zmr.run(forever, None, range(9))")
    process.stdout.readline()
    family = psutil.Process(process.pid).children(recursive=True)
    sockets = {os.path.dirname(c.laddr) for c in family[0].net_connections("unix") if c.laddr}
    assert [stat.S_IMODE(os.stat(folder).st_mode) for folder in sockets] == [0o700]
    assert not [c for member in alive(family) for c in member.net_connections("inet")]
    process.kill()
    until(lambda: not alive(family))
    assert scratch(script) == []
    assert not os.path.exists(sockets.pop())


def test_nothing_outlives_its_job_or_its_cluster(script):
    script(f"""
        import os, psutil, sys, threading, zmr
        sys.path.append({os.getcwd()!r})
        from tests.jobs import until
        me = psutil.Process()
        count = lambda: (me.num_fds(), threading.active_count(), len(me.children(True)))
        files = lambda: [name for _, _, names in os.walk("home") for name in names]
        before = count()
        with zmr.LocalCluster(2, 1) as cluster:
            big = (os.urandom(50_000) for _ in range(40))
            job = zmr.submit(lambda b: [(b[:9], b)], None, big, cluster=cluster)
            assert len(job.result()) == 40
            until(lambda: not files())
        assert count() == before, (count(), before)
    """)


@pytest.mark.parametrize("victim", ["broker", "worker"])
def test_a_killed_local_cluster_is_an_error_not_a_hang(victim):
    with zmr.LocalCluster(1, 1) as cluster:
        job = zmr.submit(lambda _: time.sleep(1000), None, [0], cluster=cluster)
        broker = psutil.Process(cluster._process.pid)
        (broker if victim == "broker" else broker.children()[0]).kill()
        with pytest.raises(zmr.ClusterError, match="was killed"):
            job.result()
        with pytest.raises(zmr.ClusterError, match="closed"):
            zmr.run(words, total, [], cluster=cluster)
