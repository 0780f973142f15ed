"""A job that can't give the plain loop's result says why, and where."""

import ctypes
import os
import re
import sys
import threading

import pytest

import zmr
from tests.jobs import first_time, itself, total, words


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "trip.log"
    path.write_text("".join("bad\n" if n == 77_777 else f"{n}\n" for n in range(1, 100_001)))
    return path


def failures():
    def unpicklable():
        class Odd(Exception):
            def __reduce__(self):
                raise RuntimeError("no")

        raise Odd("the text")

    def interrupt():
        raise KeyboardInterrupt

    return [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero"),
        (unpicklable, "Odd: the text"),
        (lambda: next(iter([])), "StopIteration"),
        (interrupt, "KeyboardInterrupt"),
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: os._exit(0), "exited with status 0"),
        (lambda: ctypes.string_at(0), "SIGSEGV"),
    ]


@pytest.mark.parametrize(("fail", "text"), failures())
def test_however_a_map_fails_the_error_names_the_record(run, log, fail, text):
    with pytest.raises(zmr.TaskError, match=text) as caught:
        run(lambda line: fail() if line == "bad" else None, total, zmr.lines(log))
    assert (caught.value.where, caught.value.record) == (f"{log}, line 77777", "'bad'")
    assert caught.value.worker.startswith("local-")


@pytest.mark.parametrize(("fail", "text"), failures())
def test_however_a_reduce_or_a_combine_fails_the_error_names_the_key(run, fail, text):
    fold = lambda key, values: fail() if key == 777 else 0  # noqa: E731
    twice = lambda n: [(n, 1), (n, 1)]  # noqa: E731
    with pytest.raises(zmr.TaskError, match=f"(?s){text}.*at: key 777"):
        run(twice, fold, range(1000))
    with pytest.raises(zmr.TaskError, match=f"(?s){text}.*at: combining key 777"):
        run(twice, total, range(1000), combine=fold)


def test_the_traceback_is_the_users_own(run):
    def parse(text):
        return [(int(text), 1)]

    with pytest.raises(zmr.TaskError) as caught:
        run(parse, total, ["1", "x"])
    assert "return [(int(text), 1)]" in caught.value.traceback
    assert "mapper.py" not in caught.value.traceback
    assert caught.value.where == "item 1"


def test_a_batch_that_fails_names_its_record(run, log):
    with pytest.raises(zmr.TaskError, match="line 77777"):
        run(lambda lines: [(0, sum(map(int, lines)))], total, zmr.lines(log), batch=True)


def test_a_retry_counts_once(run, tmp_path):
    def fn_map(n):
        zmr.count("seen")
        yield "n", n
        assert n != 5 or not first_time(tmp_path / "failed")

    result = run(fn_map, None, range(10), split_size=10)
    assert (result, result.counters) == ({"n": list(range(10))}, {"seen": 10})
    assert result.stats.retries == 1


@pytest.mark.parametrize(
    "fn_map",
    [
        lambda word: (word, 1),
        lambda word: (word, word),
        lambda word: word,
        lambda word: 0,
        lambda word: (yield word),
        lambda word: (yield word, 1, 2),
        lambda word: [{word: 1, "b": 2}],
    ],
)
def test_what_is_not_a_pair_shows_the_fix(run, fn_map):
    with pytest.raises(zmr.TaskError, match="yield key, value"):
        run(fn_map, None, ["ab"])


@pytest.mark.parametrize(("key", "name"), [([1], "list"), (object(), "object"), ((1, {}), "dict")])
def test_a_key_that_cannot_be_grouped_is_named(run, key, name):
    with pytest.raises(zmr.TaskError, match=f"key of type {name}"):
        run(lambda _: [(key, 1)], None, [0])


def test_a_value_that_cannot_be_sent_names_its_key(run):
    with pytest.raises(zmr.TaskError, match=r"(?s)pickle.*sending key 'b'"):
        run(lambda _: [("a", 1), ("b", threading.Lock())], None, [0], reducers=1)


def test_a_captured_lock_is_named_before_any_work(run):
    guard = threading.Lock()

    def helper():
        return guard

    with pytest.raises(TypeError, match="fn_map uses 'helper' -> 'guard'"):
        run(lambda _: helper(), None, [0])


def test_inputs_that_raise_or_cannot_be_sent_end_the_job(run):
    with pytest.raises(zmr.InputError, match="ZeroDivisionError"):
        run(itself, None, ((n, 1 / (500 - n)) for n in range(1000)))
    with pytest.raises(zmr.InputError, match="item 1 "):
        run(itself, None, [(0, 0), (1, threading.Lock())])


@pytest.mark.parametrize(
    ("arguments", "options", "kind", "text"),
    [
        ((words, total, "books/*.txt"), {}, TypeError, "zmr.lines"),
        ((words, total, 3), {}, TypeError, "iterable"),
        ((lambda key, value: None, total, ["ab"]), {}, TypeError, "enumerate"),
        ((lambda key, value: None, total, iter(["ab"])), {}, TypeError, "enumerate"),
        ((lambda a, b, c: None, total, []), {}, TypeError, "(key, value)"),
        ((None, total, []), {}, TypeError, "must be a function"),
        ((words, sum, []), {}, TypeError, "lambda key, values: sum(values)"),
        ((words, total, []), {"combine": len}, TypeError, "(key, values)"),
        ((words, total, []), {"reducers": 0}, ValueError, "reducers"),
        ((words, total, []), {"split_size": "1MB"}, TypeError, "split_size"),
        ((words, total, []), {"task_timeout": float("nan")}, ValueError, "task_timeout"),
        ((words, total, []), {"reducer": 2}, TypeError, "no option 'reducer'"),
        ((words, total, zmr.lines("nowhere/*")), {}, zmr.InputError, "no file matches"),
    ],
)
def test_a_wrong_call_says_what_to_do(run, arguments, options, kind, text):
    with pytest.raises(kind, match=re.escape(text)):
        run(*arguments, **options)


def test_a_batch_that_fails_only_as_a_whole_is_still_an_error(run, log):
    with pytest.raises(zmr.TaskError, match=r"(?s)ZeroDivisionError.*the batch from"):
        run(lambda lines: [(0, 1 / (len(lines) == 1))], total, zmr.lines(log), batch=True)
