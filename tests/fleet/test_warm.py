"""Libraries stay imported from one job to the next, and nothing else does."""

import os

import msgspec
import pytest

import zmr
from zmr.process.environments import _all_requirements
from zmr.protocol.model import JobSpec
from zmr.spawn import PYTHON

ROUNDS = """
    import os, sys, zmr

    def look(_):
        was_there = "pandas" in sys.modules
        import numpy, pandas, polars
        import helper
        left = getattr(pandas, "left_by_a_job", None)
        pandas.left_by_a_job = helper.VALUE
        drawn = polars.Series(range(10**5)).sample(5).to_list()
        yield "seen", (was_there, left, helper.VALUE, os.getppid())
        yield "drawn", (numpy.random.random(), tuple(drawn))

    results = []
    for value in ("one", "three"):
        open("helper.py", "w").write(f"VALUE = {value!r}")
        results.append(zmr.run(look, None, range(2)))
        for was_there, left, code, _ in results[-1]["seen"]:
            assert (was_there, left or value, code) == (True, value, value)
    first, second = ({seen[3] for seen in result["seen"]} for result in results)
    assert first & second
    for draws in zip(*(drawn for result in results for drawn in result["drawn"])):
        assert len(set(draws)) == 4
    print("ok")
"""


def test_a_local_job_finds_its_libraries_and_nothing_of_the_last_job(script):
    assert script(ROUNDS) == "ok\n"


@pytest.mark.slow
def test_so_does_one_in_the_sandbox(fleet):
    fleet.up(1)
    assert fleet.run(ROUNDS) == "ok\n"
    with fleet.connect() as cluster, pytest.raises(zmr.TaskError, match="Permission"):
        secret = fleet.folder / "car1" / "log"
        zmr.run(lambda _: __import__("numpy").loadtxt(open(secret)), None, [0], cluster=cluster)  # noqa: SIM115


def test_an_import_that_the_job_never_reaches_is_not_made(script):
    script.folder.joinpath("tools.py").write_text(
        "import sys\ndef unused():\n    import pandas\n"
        "def look(_):\n    yield 'PANDAS'.lower() in sys.modules, 1\n"
    )
    assert script("import tools, zmr; print(*zmr.run(tools.look, None, [0]))") == "False\n"


@pytest.mark.slow
def test_a_library_is_imported_under_the_callers_present_settings(script):
    code = """
        import os, polars, zmr
        threads = lambda _: [(polars.thread_pool_size(), 1)]
        print(*zmr.run(threads, None, [0]))
        os.environ["POLARS_MAX_THREADS"] = "3"
        print(*zmr.run(threads, None, [0]))
    """
    assert script(code).split() == ["1", "3"]


@pytest.mark.slow
def test_jobs_side_by_side_keep_their_processes(tmp_path):
    with zmr.LocalCluster(1, 1) as cluster:
        jobs = [
            zmr.submit(lambda _: [(os.getpid(), 1)], None, range(40), split_size=1, cluster=cluster)
            for _ in range(12)
        ]
        assert [len(job.result()) for job in jobs] == [1] * 12


def test_a_worker_asks_only_for_the_packages_that_it_lacks():
    spec = JobSpec(python=PYTHON, if_lacking=("polars==2.2.0", "absent_here>=2"))
    assert _all_requirements(spec) == ("absent_here>=2",)
    other = msgspec.structs.replace(spec, python="3.99", requirements=("Absent_Here<3",))
    assert _all_requirements(other) == ("Absent_Here<3", "polars==2.2.0")
