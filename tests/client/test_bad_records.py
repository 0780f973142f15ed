import ctypes
import os
import random
import time

import pytest

import zmr
from tests.jobs import first_time, total

FAILURES = {
    "ZeroDivisionError": lambda: 1 / 0,
    "SIGSEGV": lambda: ctypes.string_at(0),
    "no record was finished in 1.5 s": lambda: time.sleep(1000),
}


@pytest.mark.parametrize("error", FAILURES)
@pytest.mark.parametrize("batch", [False, True])
def test_a_bad_record_leaves_nothing_and_its_neighbours_count(run, tmp_path, error, batch):
    (path := tmp_path / "log").write_text("".join(f"{n}\n" for n in range(3000)))
    fail = FAILURES[error]

    def fn_map(given):
        for line in given if batch else [given]:
            zmr.count("lines")
            yield "sum", int(line)
            if line == "2500":
                fail()

    options = {"skip_bad_records": True, "task_timeout": 1.5, "batch": batch, "split_size": 10**6}
    result = run(fn_map, total, zmr.lines(path), **options)
    assert (result, result.counters) == ({"sum": sum(range(3000)) - 2500}, {"lines": 2999})
    [(where, record, why)] = result.skipped
    assert (where, record, error in why) == (f"{path}, line 2501", "'2500'", True)


@pytest.mark.parametrize("error", FAILURES)
def test_a_bad_key_is_skipped(run, error):
    fail, options = FAILURES[error], {"skip_bad_records": True, "task_timeout": 1.5}
    result = run(lambda n: [(n, n)], lambda n, _: fail() if n == 77 else n, range(99), **options)
    assert result == {n: n for n in range(99) if n != 77}
    assert [(skip.where, error in skip.error) for skip in result.skipped] == [("key 77", True)]


def test_a_record_that_fails_once_is_kept(run, tmp_path):
    def fn_map(n):
        assert not first_time(tmp_path / str(n))
        yield n, n

    result = run(fn_map, total, range(9), skip_bad_records=True, split_size=9)
    assert (list(result), result.skipped) == (list(range(9)), [])


def test_the_cap_counts_over_all_tasks(run):
    fn_map = lambda n: [(0, 1 // (n % 10))]  # noqa: E731
    assert len(run(fn_map, total, range(50), skip_bad_records=5, split_size=10).skipped) == 5
    with pytest.raises(zmr.TaskError, match="more than 4 bad records"):
        run(fn_map, total, range(50), skip_bad_records=4, split_size=10)


def test_a_stuck_task_is_an_error_but_a_slow_one_is_not(run):
    with pytest.raises(zmr.TaskError, match=r"(?s)task_timeout.*item 1\n"):
        run(lambda n: time.sleep(1000 * n), None, [0, 1], task_timeout=1.5, split_size=2)
    assert run(lambda n: time.sleep(0.05), None, range(60), task_timeout=1.5, split_size=60) == {}


@pytest.mark.parametrize("skipping", [False, True])
def test_processes_that_die_by_chance_cost_no_record(run, tmp_path, skipping):
    def fn_map(n):
        tries = next(t for t in range(99) if first_time(tmp_path / f"{n}.{t}"))
        if random.Random(f"{n}.{tries}").random() < 1 / 3:
            os._exit(1)
        yield n, n

    result = run(fn_map, total, range(40), skip_bad_records=skipping)
    assert (list(result), result.skipped) == (list(range(40)), [])
    assert result.stats.retries > 10


def test_each_try_gets_the_record_as_it_was(run):
    rows = [{"speed": speed} for speed in ("1", "oops", "3")]
    result = run(lambda row: [(0, float(row.pop("speed", 0)))], None, rows, skip_bad_records=True)
    assert (result, len(result.skipped)) == ({0: [1.0, 3.0]}, 1)
