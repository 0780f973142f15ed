"""Functions that change things give the right numbers, or an error that names the cause."""

import itertools
import logging
import random
import secrets
import sqlite3
import time
from collections import Counter, deque
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest

import zmr
from tests.conftest import shared
from tests.jobs import plain_loop, total

SPEED = "VEHICLE_SPEED ()"


@pytest.mark.parametrize("combined", [True, False])
@pytest.mark.parametrize("shared_by", ["two keys", "every record"])
def test_a_combiner_or_a_reduce_may_change_its_values(run, steady, shared_by, combined):
    constant = Counter(n=1)

    def fn_map(n):
        one = constant if shared_by == "every record" else Counter(n=1)
        return [("all", one), (n % 2, one)]

    fold = lambda key, counters: [counters[0].update(c) for c in counters[1:]] and counters[0]  # noqa: E731
    options = {"combine": fold} if combined else {}
    with steady.connect() as fleet:
        for runner in (run, partial(zmr.run, cluster=fleet)):
            result = runner(fn_map, lambda k, v: fold(k, v) or v[0], range(1000), **options)
            assert {key: each["n"] for key, each in result.items()} == {"all": 1000, 0: 500, 1: 500}


@pytest.mark.parametrize("stray", ["ab", {"a": 1, "b": 2}, b"ab"])
def test_what_merely_unpacks_is_not_a_pair(run, stray):
    with pytest.raises(zmr.TaskError, match="yield key, value"):
        run(lambda _: [("a", 1), (97, 1), stray], None, [0])


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize("figure", ["distance", "harsh brakes", "counted brakes"])
def test_a_captured_previous_row_is_an_error_on_real_trips(slots, figure):
    last = {}

    def fn_map(row):
        speed = float(row[SPEED] or 0)
        before, last["speed"] = last.get("speed", 0), speed
        if figure == "distance":
            yield "km", (before + speed) / 2 / 3600
        elif before - speed > 8 and figure == "harsh brakes":
            yield "harsh", 1
        elif before - speed > 8:
            zmr.count("harsh")

    with zmr.LocalCluster(1, slots) as cluster, pytest.raises(zmr.TaskError) as caught:
        zmr.run(fn_map, total, zmr.csv(shared("obd")), cluster=cluster, skip_bad_records=True)
    assert "'last'" in caught.value.error
    assert "zmr.paths" in caught.value.error


def stateful_maps():
    """Each under the name that its error must give."""
    count, seen, ids, recent = 0, set(), {}, deque(maxlen=3)
    numbers, generator, tally = itertools.count(), random.Random(1), np.zeros(1)
    numpy_generator, previous = np.random.default_rng(1), [0]

    def counting(n):
        nonlocal count
        count += 1
        yield count, n

    def by_default(n, history=[]):  # noqa: B006
        history.append(n)
        yield n, len(history)

    @cache
    def state():
        return {"last": 0}

    def by_singleton(n):
        yield n, n - state()["last"]
        state()["last"] = n

    def by_attribute(n):
        by_attribute.calls = getattr(by_attribute, "calls", 0) + 1
        yield n, by_attribute.calls

    def beside_a_clock(n):
        yield "now", time.perf_counter()
        yield "step", n - previous[0]
        previous[0] = n

    class Smoother:
        def __init__(self):
            self.level = 0

        def feed(self, n):
            self.level = (self.level + n) / 2
            yield n, self.level

    class Odometer:
        total = 0

        def __call__(self, n):
            Odometer.total += n
            yield n, Odometer.total

    return {
        "'count'": counting,
        "'seen'": lambda n: None if n % 7 in seen else seen.add(n % 7) or [(n % 7, 1)],
        "'ids'": lambda n: [(ids.setdefault(n, len(ids)), n)],
        "'recent'": lambda n: recent.append(n) or [(n, sum(recent))],
        "'numbers'": lambda n: [(next(numbers), n)],
        "'generator'": lambda n: [(n, generator.random())],
        "'numpy_generator'": lambda n: [(n, numpy_generator.random())],
        "'tally'": lambda n: [(n, float(np.add(tally, n, out=tally)[0]))],
        "'previous'": beside_a_clock,
        "state().last": by_singleton,
        "by_default": by_default,
        "by_attribute.calls": by_attribute,
        "self.level": Smoother().feed,
        "Odometer.total": Odometer(),
    }


@pytest.mark.parametrize("name", stateful_maps())
def test_state_is_named_wherever_a_map_keeps_it(run, name):
    with pytest.raises(zmr.TaskError, match="depends on earlier records") as caught:
        run(stateful_maps()[name], None, range(1, 300))
    assert name in caught.value.error


@pytest.mark.slow
def test_state_in_a_module_or_the_script_is_named(script, steady):
    code = """
        import pytest, trips, zmr
        first = True
        def skip_header(line):
            global first
            if not first:
                yield line, 1
            first = False
        def in_batches(lines):
            import trips
            return [pair for line in lines for pair in trips.step(line)]
        for fn_map, name in [(skip_header, "first"), (trips.step, "last"), (in_batches, "last")]:
            with pytest.raises(zmr.TaskError, match=f"'{name}'"):
                zmr.run(fn_map, None, range(100), batch=fn_map is in_batches)
    """
    for folder in (script.folder, steady.folder / "client"):
        folder.mkdir(exist_ok=True)
        (folder / "trips.py").write_text(
            "last = 0\ndef step(n):\n    global last\n    yield n, n - last\n    last = n"
        )
    script(code)
    steady.run(code)


def test_a_reduce_that_depends_on_other_keys_or_on_the_map_is_an_error(run):
    rank, names = itertools.count(1), {}
    with pytest.raises(zmr.TaskError, match="earlier keys, through 'rank'"):
        run(lambda n: [(n, n)], lambda key, _: next(rank), range(100))
    remember = lambda n: [(n, names.setdefault(n, str(n)))]  # noqa: E731
    with pytest.raises(zmr.TaskError, match="reads 'names', which fn_map changes"):
        run(remember, lambda key, _: names.get(key), range(100))


@pytest.mark.parametrize(
    "extra",
    [
        lambda: 0,
        random.random,
        lambda: random.randint(0, 1),
        lambda: secrets.randbelow(2),
        time.time,
        lambda: int(time.time() * 100),
    ],
)
def test_memos_lazy_models_random_and_clocks_go_on_working(run, extra, capsys, caplog):
    memo, model, calls = {}, None, Counter()

    def fn_map(n):
        nonlocal model
        model = model or {"factor": 3}
        calls["all"] += 1
        zmr.count("records")
        print("record", n)
        logging.warning("record %d", n)
        if n % 50 not in memo:
            memo[n % 50] = n % 50 * model["factor"]
        yield n % 5, (memo[n % 50], extra())

    fn_reduce = lambda key, values: sum(value for value, _ in values)  # noqa: E731
    result = run(fn_map, fn_reduce, range(500))
    assert result.counters == {"records": 500}
    assert capsys.readouterr().out.count("record") == len(caplog.records) == 500
    assert result == plain_loop(fn_map, fn_reduce, range(500))


def test_set_up_that_runs_once_is_not_run_again_on_the_real_thing(run):
    prices, words, ready, databases = pd.DataFrame({"p": [300.0]}), [""] * 30_000, False, []

    def fn_map(n):
        nonlocal ready
        if not databases:
            databases.append(sqlite3.connect(":memory:"))
        if n and not ready:
            prices.loc[0, "p"] /= 100
            words.insert(0, "first")
            databases[0].executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1)")
            ready = True
        if n:
            [[rows]] = databases[0].execute("SELECT count(*) FROM t")
            yield (prices.loc[0, "p"], len(words), rows), 1

    assert run(fn_map, total, range(100), split_size=100) == {(3, 30_001, 1): 99}


def test_a_previous_row_is_caught_beside_what_cannot_be_copied(run):
    table, previous = list(range(50_000)), [0]

    def fn_map(n):
        yield n, table[n] - previous[0]
        previous[0] = n

    with pytest.raises(zmr.TaskError, match="'previous'"):
        run(fn_map, None, range(300))


def test_a_memo_may_hold_what_a_copy_shows_otherwise(run):
    memo = {}

    def fn_map(n):
        if n // 2 not in memo:
            tags = set(range(0, 4000, 97))
            tags -= set(list(tags)[3:-3])
            memo[n // 2] = tags, np.arange(12).reshape(3, 4)[:, ::2]
        yield n, (list(memo[n // 2][0]), memo[n // 2][1])

    assert len(run(fn_map, None, range(200))) == 200


def test_nothing_slow_is_repeated(run, tmp_path):
    memo, model = {}, []

    def slowly(what):
        with open(tmp_path / "calls", "a") as calls:
            print(what, file=calls)
        time.sleep(0.05)

    def fn_map(n):
        if not model:
            model.append(slowly("load"))
        memo[n] = slowly(n) if n % 4 == 3 else n
        yield n, 1

    assert len(run(fn_map, total, range(20), split_size=20)) == 20
    assert (tmp_path / "calls").read_text().split() == ["load", "3", "7", "11", "15", "19"]


def test_a_map_that_changes_nothing_runs_once_for_each_record(run, tmp_path):
    table = {"factor": 2}

    def fn_map(n):
        with open(tmp_path / "calls", "a") as calls:
            print(n * table["factor"], file=calls)

    run(fn_map, None, range(200))
    assert len((tmp_path / "calls").read_text().split()) == 200
