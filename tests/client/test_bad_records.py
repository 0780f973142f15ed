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


@pytest.mark.parametrize("size", [None, 7])
@pytest.mark.parametrize(
    ("reader", "text", "first"),
    [
        (zmr.jsonl, '[\n{\n"a": [\n1\n]\n}\n]\n', "line 1: each line must be one whole JSON"),
        (zmr.csv, "a,b\n" + "1,2\n" * 9 + "1,5,2\n" * 10, "line 11: this row has more cells"),
        (zmr.csv, "a;b\n1,5;2\n2;2\n2,5;2\n", "line 2: ValueError"),
        (zmr.csv, "x,b\n1,2\n3,4\n", "line 2: KeyError: 'a'.*columns are \\['x', 'b'\\]"),
    ],
)
def test_a_file_that_is_mostly_bad_is_an_error_even_when_skipping(
    run, tmp_path, reader, text, first, size
):
    (tmp_path / "bad").write_text(text)
    (tmp_path / "fine").write_text("1\n" * 99 if reader is zmr.jsonl else "a,b\n" + "1,2\n" * 99)
    fn_map = lambda record: [(0, float(record["a"] if isinstance(record, dict) else record))]  # noqa: E731
    with pytest.raises(zmr.InputError, match=f"bad: .* records are bad.*{first}"):
        run(fn_map, total, reader(tmp_path), skip_bad_records=True, split_size=size)


def test_a_bad_stretch_or_many_power_cuts_do_not_condemn_a_file(run, tmp_path):
    (tmp_path / "stretch").write_text("1\n" * 6 + "{\n" * 6)
    (tmp_path / "cuts").write_text("1\n" + "2\0\0" * 3)
    (tmp_path / "tiny").write_text("{")
    options = {"skip_bad_records": True, "split_size": 4}
    result = run(lambda n: [(0, n)], total, zmr.jsonl(tmp_path), **options)
    assert (result, len(result.skipped)) == ({0: 7}, 10)


@pytest.mark.parametrize("where", ["local", "fleet"])
@pytest.mark.parametrize("first", ["{", "0"])
def test_an_error_names_a_files_first_bad_line(cluster, steady, tmp_path, where, first):
    """The first split is held back until the second has failed for good."""
    (path := tmp_path / "log").write_text(f"1\n{first}\n2\n{{\n")

    def fn_map(n):
        time.sleep(0.5 if n == 1 else 0)
        yield 0, 1 / n

    with steady.connect() as fleet, pytest.raises(zmr.Error, match="log, line 2"):
        zmr.run(
            fn_map,
            None,
            zmr.jsonl(path),
            cluster=cluster if where == "local" else fleet,
            split_size=4,
        )


@pytest.mark.parametrize("batch", [False, True])
def test_a_key_error_on_a_row_lists_its_columns(run, tmp_path, batch):
    (path := tmp_path / "log").write_text("Time,Speed (km/h)\n0,50\n")
    fn_map = lambda given: [(0, (given[0] if batch else given)["Speed"])]  # noqa: E731
    with pytest.raises(zmr.TaskError) as caught:
        run(fn_map, None, zmr.csv(path), batch=batch)
    assert (
        caught.value.error == "KeyError: 'Speed'\nThe row's columns are ['Time', 'Speed (km/h)']."
    )
