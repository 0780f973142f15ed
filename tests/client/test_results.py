"""The result is the plain loop's."""

import math
import os
import random
import resource
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zmr
from tests import strategies
from tests.jobs import itself, meet, plain_loop, total, words
from zmr.data.keys import canonical_key
from zmr.protocol import limits

REDUCES = {
    "list": None,
    "sum": total,
    "twice": lambda key, values: (sum(values), max(values), len(values), values[0]),
    "even": lambda key, values: (value for value in values if value % 2 == 0),
}


@settings(max_examples=120)
@given(
    keys=st.lists(strategies.keys, min_size=1, max_size=6),
    records=st.lists(
        st.lists(st.tuples(st.integers(0, 5), st.integers()), max_size=4), max_size=25
    ),
    reduce=st.sampled_from(list(REDUCES)),
    combine=st.booleans(),
    lazy=st.booleans(),
    split_size=st.none() | st.integers(1, 30),
    budget=st.sampled_from([0, 4096, limits.TASK_BUDGET]),
    reducers=st.none() | st.integers(1, 9),
)
def test_any_job_equals_the_plain_loop(
    run, monkeypatch, keys, records, reduce, combine, lazy, split_size, budget, reducers
):
    def fn_map(record):
        return [(keys[pick % len(keys)], value) for pick, value in record]

    monkeypatch.setattr(limits, "TASK_BUDGET", budget)
    options = {"combine": total} if combine and reduce == "sum" else {}
    inputs = iter(records) if lazy else records
    result = run(
        fn_map, REDUCES[reduce], inputs, split_size=split_size, reducers=reducers, **options
    )
    expected = plain_loop(fn_map, REDUCES[reduce], records)
    assert list(result.items()) == sorted(expected.items(), key=lambda pair: canonical_key(pair[0]))
    assert list(map(type, result)) == list(map(type, sorted(expected, key=canonical_key)))


def test_equal_keys_meet_across_workers(run):
    keys = [None, ("ecu", None), frozenset({"a", None}), "brake"] * 300
    assert run(lambda key: [(key, 1)], total, keys, reducers=8) == dict.fromkeys(keys, 300)
    numbers = [1, 1.0, True, np.int64(1), Decimal(1), 0.0, -0.0]
    assert run(lambda key: [(key, 1)], total, numbers, reducers=8) == {0: 2, 1: 5}


@pytest.mark.parametrize("split_size", [1, 100])
def test_all_nans_are_one_key_with_its_values_in_order(run, split_size):
    def fn_map(n):
        nan = math.nan if n % 2 else float("nan")
        return [(nan, n), (("rpm", nan), n), ("text", n)]

    result = run(fn_map, None, range(9), split_size=split_size)
    assert list(result.values()) == [list(range(9))] * 3
    assert result[math.nan] == list(range(9))


def test_classes_from_main_merge_and_return_as_the_callers(script):
    script("""
        import collections, dataclasses, enum, zmr
        class Gear(enum.Enum):
            LOW = 1
        Spot = collections.namedtuple("Spot", "x y")
        @dataclasses.dataclass(frozen=True)
        class Car:
            name: str
            def honk(self): return 1
        @dataclasses.dataclass
        class OnlyInTheInputs:
            n: int
        honk = Car.honk
        with zmr.LocalCluster(3, 1) as cluster:
            keys = lambda n: [(Gear.LOW, 1), (Spot(1, 2), 1), (Car("a"), 1)]
            result = zmr.run(keys, lambda k, v: sum(v), range(30), cluster=cluster)
            assert result == {Gear.LOW: 30, Spot(1, 2): 30, Car("a"): 30}
            assert set(map(type, result)) == {Gear, Spot, Car} and Car.honk is honk
            items = (OnlyInTheInputs(n) if n == 9 else n for n in range(10))
            result = zmr.run(lambda item: [(0, item)], None, items, cluster=cluster)
            assert result[0][9] == OnlyInTheInputs(9)
    """)


def test_nothing_in_gives_nothing_out(run, tmp_path):
    (tmp_path / "empty").touch()
    assert run(words, total, []) == run(words, total, zmr.lines(tmp_path / "empty")) == {}
    assert run(words, total, ["a a"], reducers=8) == {"a": 2}


def test_unseeded_maps_draw_different_numbers(run, tmp_path):
    draw, numpy_draw = random.random, np.random.random

    def fn_map(n):
        meet(tmp_path, n, 3)
        return [(number, 1) for number in (random.random(), draw(), numpy_draw())]

    assert len(run(fn_map, total, range(3))) == 9


@pytest.mark.parametrize(
    "fn_map",
    [
        lambda line: Counter(line.split()),
        lambda line: ((word, 1) for word in line.split()),
        lambda line: tuple([word, 1] for word in line.split()) or None,
        lambda line, weight=1: [(word, weight) for word in line.split()],
    ],
)
def test_every_way_to_give_pairs(run, fn_map):
    assert run(fn_map, total, ["a b a", "", "b"]) == {"a": 2, "b": 2}


def test_two_parameters_get_the_key(run):
    swap = lambda key, value: [(value, key)]  # noqa: E731
    assert run(swap, None, {"x": 1, "y": 1}) == {1: ["x", "y"]}
    assert run(swap, None, enumerate("aba")) == {"a": [0, 2], "b": [1]}
    assert run(lambda value: [(value, 0)], None, {"x": 1}) == {1: [0]}


def test_a_generator_may_reuse_its_item(run):
    def rows():
        row = {}
        for row["n"] in range(500):
            yield row

    assert run(lambda row: [(0, row["n"])], None, rows()) == {0: list(range(500))}


def test_batches_are_consecutive_values_of_one_file(run, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("".join(f"{name}{n}\n" for n in range(100)))
    result = run(lambda name, lines: [(name[-1], lines)], None, zmr.lines(tmp_path), batch=True)
    for name in "ab":
        assert [line for batch in result[name] for line in batch] == [
            f"{name}{n}" for n in range(100)
        ]
    assert len(result["a"]) < 100


def test_counters_and_stats(run):
    def fn_map(n):
        zmr.count("seen")
        zmr.count("sum", n)
        yield n % 3, n

    result = run(fn_map, lambda key, _: zmr.count("keys"), range(100), split_size=10, reducers=2)
    assert result.counters == {"keys": 3, "seen": 100, "sum": 4950}
    assert (result.stats["maps"], result.stats.reduces, result.stats.records) == (10, 2, 100)
    assert (result.skipped, result.missing) == ([], [])


def test_a_key_larger_than_the_budget_is_read_from_disk(run, monkeypatch):
    def fn_map(n):
        for _ in range(3000):
            yield "key", os.urandom(10_000)

    def fn_reduce(key, values):
        return type(values).__name__, len(values), sum(map(len, values)), max(map(len, values))

    monkeypatch.setattr(limits, "TASK_BUDGET", 10 * limits.MB)
    assert run(fn_map, fn_reduce, [1, 2]) == {"key": ("Spooled", 6000, 60_000_000, 10_000)}


def test_cycles_that_a_reduce_leaves_are_collected(run, monkeypatch):
    def fn_reduce(key, values):
        cycle = [b"x" * 1_000_000]
        cycle.append(cycle)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    monkeypatch.setattr(limits, "TASK_BUDGET", 10 * limits.MB)
    peaks = run(lambda n: [(n, n)], fn_reduce, range(600), reducers=1)
    assert (peaks[599] - peaks[0]) * limits.KB < 200 * limits.MB


def test_a_stream_has_the_results_pairs_in_order(cluster):
    pairs = [(random.Random(n).random(), "x" * 100 + str(n)) for n in range(20_000)]
    job = zmr.submit(itself, None, pairs, cluster=cluster)
    streamed = list(job.stream())
    assert streamed == sorted(plain_loop(itself, None, pairs).items())
    assert streamed == list(job.result().items()) == list(job.stream())


def test_what_the_caller_set_in_its_modules_counts(script):
    (script.folder / "config.py").write_text(
        "LIMIT, TABLE, UNSET = 0, {}, object()\n"
        "class Units: factor = 1\n"
        "def name(n, other=UNSET): return TABLE.get(n * Units.factor) if other is UNSET else 0\n"
    )
    script("""
        import config, zmr
        config.LIMIT, config.TABLE[6], config.Units.factor = 2, "six", 2
        fn_map = lambda n: [(config.name(n), n)] * (n > config.LIMIT)
        assert zmr.run(fn_map, None, [1, 2, 3]) == {"six": [3]}
    """)


def test_keys_that_differ_in_a_dict_never_merge(run):
    start = datetime(2025, 3, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    assert len(run(lambda h: [(start + timedelta(hours=h), 1)], total, range(24))) == 24
    twins = [Enum("Gear", "LOW").LOW for _ in range(2)]
    with pytest.raises(zmr.TaskError, match="type Gear"):
        run(lambda key: [(key, 1)], total, twins)


def test_a_kind_of_text_with_its_own_order_keeps_it(run):
    class ByLength(str):
        def __lt__(self, other):
            return len(self) < len(other)

    assert list(run(lambda s: [(ByLength(s), 1)], None, ["bb", "c", "aaa"])) == ["c", "bb", "aaa"]


def test_a_local_result_may_hold_a_lambda(run):
    result = run(lambda n: [(n, defaultdict(lambda: 7))], None, [0])
    assert result[0][0]["any"] == 7


@pytest.mark.parametrize("late_keys", [0, 3000])
def test_values_that_are_combined_early_keep_their_order(run, tmp_path, late_keys):
    keys = [n % 3 for n in range(60_000)] + list(range(late_keys))
    (path := tmp_path / "log").write_text("".join(f"{key} {n}\n" for n, key in enumerate(keys)))
    fn_map = lambda line: [tuple(line.split())]  # noqa: E731
    join = lambda _, parts: "+".join(parts)  # noqa: E731
    result = run(fn_map, join, zmr.lines(path), combine=join, split_size=10**7)
    assert result == plain_loop(fn_map, join, path.read_text().splitlines())
