"""Functions that change things give the right numbers, or an error that names the cause."""

import io
import itertools
import logging
import random
import secrets
import time
from collections import Counter, UserDict, defaultdict, deque
from contextlib import nullcontext
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest

import zmr
from tests.conftest import shared
from tests.jobs import meet, plain_loop, total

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
    marks, counts, pending, frame = {}, Counter(), {}, pd.DataFrame({"last": [0]})
    numbering = defaultdict(lambda: len(numbering))
    makes, owners, text = UserDict(), {}, io.StringIO()
    has_header = is_odd = False
    model, weights, is_first = None, None, True

    def marking(n):
        if n not in marks:
            marks[n] = True
            yield n, 1

    def keeping_the_first(n):
        if n % 7 not in makes:
            makes[n % 7] = str(n % 7)
            yield "cars", 1

    def keeping_the_first_by_get(n):
        if owners.get(n % 7) is None:
            owners[n % 7] = [n % 7]
            yield "cars", 1

    def pairing(n):
        if (start := pending.pop(n // 10, None)) is None:
            pending[n // 10] = n
        else:
            yield start, n

    def skipping_a_header(n):
        nonlocal has_header
        yield n, has_header
        has_header = True

    def loading_and_skipping(n):
        nonlocal model
        if model is None:
            model = [1]
            return
        yield n, 1

    def load():
        nonlocal weights
        weights = weights or [1]

    def skipping_beside_a_model(n):
        nonlocal is_first
        load()
        was_first, is_first = is_first, False
        return [] if was_first else [(n, 1)]

    def toggling(n):
        nonlocal is_odd
        is_odd = not is_odd
        yield n, is_odd

    def in_a_frame(n):
        yield n, n - frame.loc[0, "last"]
        frame.loc[0, "last"] = n

    def tallying(n):
        counts[n] += 1
        yield n, len(counts)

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
        "'marks'": marking,
        "'makes'": keeping_the_first,
        "'owners'": keeping_the_first_by_get,
        "'text'": lambda n: [(n, text.write("a") + text.tell())],
        "'counts'": tallying,
        "'numbering'": lambda n: [(numbering[n], n)],
        "'pending'": pairing,
        "'has_header'": skipping_a_header,
        "'is_odd'": toggling,
        "'model'": loading_and_skipping,
        "'is_first'": skipping_beside_a_model,
        "'frame'": in_a_frame,
        "'seen'": lambda n: None if n % 7 in seen else seen.add(n % 7) or [(n % 7, 1)],
        "'ids'": lambda n: [(ids.setdefault(n, len(ids)), n)],
        "'recent'": lambda n: recent.append(n) or [(n, sum(recent))],
        "'numbers'": lambda n: [(next(numbers), n)],
        "'generator'": lambda n: [(n, generator.random())],
        "'numpy_generator'": lambda n: [(n, numpy_generator.random())],
        "'tally'": lambda n: [(n, float(np.add(tally, n, out=tally)[0]))],
        "'previous'": beside_a_clock,
        "'state()'": by_singleton,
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
    memo, model = {}, None

    def fn_map(n):
        nonlocal model
        model = model or {"factor": 3}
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


@pytest.mark.parametrize("reader", ["paths", "tables"])
@pytest.mark.parametrize("at_first", [0, None, {}])
@pytest.mark.parametrize("slots", [1, 2])
def test_a_reading_that_is_kept_from_file_to_file_is_an_error(tmp_path, reader, at_first, slots):
    """With two slots each process sees one file, and the reading looks like a model."""
    (tmp_path / "a.csv").write_text("odometer\n100\n300\n")
    (tmp_path / "b.csv").write_text("odometer\n400\n690\n")
    (meeting := tmp_path / "meeting").mkdir()
    last = at_first

    def fn_map(given):
        nonlocal last
        rows = list(zmr.csv(given)) if reader == "paths" else given.to_dicts()
        reading = float(rows[-1]["odometer"])
        meet(meeting, reading, slots)
        if isinstance(last, dict):
            yield "km", reading - last.get("ada", 0)
            last["ada"] = reading
        else:
            yield "km", reading - (last or 0)
            last = reading

    logs = tmp_path / "*.csv"
    inputs = zmr.paths(logs) if reader == "paths" else zmr.tables(logs, {"odometer": float})
    with zmr.LocalCluster(slots, 1) as cluster, pytest.raises(zmr.TaskError, match="'last'"):
        zmr.run(fn_map, total, inputs, cluster=cluster, split_size=20)


@pytest.mark.parametrize("reader", ["paths", "tables"])
def test_a_global_reading_that_is_kept_between_long_files_is_an_error(script, reader):
    script(f"""
        import time, pytest, zmr
        for day in range(6):
            with open(f"day{{day}}.csv", "w") as file:
                file.write("odometer\\n" + "".join(f"{{day * 100 + n * 10}}\\n" for n in range(10)))
        last = None
        def fn_map(given):
            global last
            rows = zmr.csv(given) if {reader == "paths"} else given.to_dicts()
            time.sleep(0.03)  # This stands for the work on a long file.
            for row in rows:
                reading = float(row["odometer"])
                if last is not None:
                    yield "km", reading - last
                last = reading
        inputs = zmr.paths("*.csv")
        if {reader == "tables"}:
            inputs = zmr.tables("*.csv", dict(odometer=float))
        with pytest.raises(zmr.TaskError, match="'last'"):
            print(zmr.run(fn_map, lambda _, legs: sum(legs), inputs, split_size=20))
    """)


def test_a_first_record_that_is_kept_as_the_start_is_an_error(anywhere):
    model, start = None, 0

    def fn_map(n):
        nonlocal model, start
        if model is None:
            model, start = [1], n
        yield n, n - start
        time.sleep(0.002)

    with pytest.raises(zmr.TaskError, match=r"'start'.*one value there in one process"):
        anywhere(fn_map, None, range(1, 300))


def test_state_is_caught_however_slow_the_record_or_large_the_variable(run):
    previous, seen = None, set(range(1000, 31_000))

    def slowly(n):
        nonlocal previous
        time.sleep(0.025)
        yield n, n - (previous or 0)
        previous = n

    with pytest.raises(zmr.TaskError, match="'previous'"):
        run(slowly, None, range(40))
    with pytest.raises(zmr.TaskError, match="'seen'"):
        run(
            lambda n: None if n % 1000 in seen else seen.add(n % 1000) or [(0, 1)],
            total,
            range(2000),
        )


def test_a_set_that_grows_is_caught_beside_a_frame_or_a_clock(run):
    frame, seen = pd.DataFrame({"gain": [2]}), set()

    def beside_a_frame(n):
        if n % 7 not in seen:
            seen.add(n % 7)
            yield n % 7, frame.gain[0]

    for fn_map in (beside_a_frame, lambda n: [(n, (seen.add(n), len(seen), time.time()))]):
        with pytest.raises(zmr.TaskError, match="'seen'"):
            run(fn_map, None, range(300))


def test_a_change_deep_within_a_large_table_is_caught(run):
    cars = {n: {"trips": [], "make": "van"} for n in range(50_000)}
    with pytest.raises(zmr.TaskError, match="'cars'"):
        run(lambda n: cars[49_999]["trips"].append(n) if n == 250 else None, None, range(300))


def test_a_memo_may_hold_what_a_copy_shows_otherwise(run):
    memo = {}

    def fn_map(n):
        if n // 2 not in memo:
            tags = set(range(0, 4000, 97))
            tags -= set(list(tags)[3:-3])
            memo[n // 2] = tags, np.arange(12).reshape(3, 4)[:, ::2]
        yield n, (list(memo[n // 2][0]), memo[n // 2][1])

    assert len(run(fn_map, None, range(200))) == 200


@pytest.mark.parametrize("state", ["nothing", "a memo", "a counter", "one slow record"])
def test_no_record_is_mapped_twice(run, tmp_path, state):
    memo, count = {}, 0

    def fn_map(n):
        nonlocal count
        with open(tmp_path / "calls", "a") as calls:
            print(n, file=calls)
        if state == "a memo":
            yield memo.setdefault(n % 50, str(n % 50)), 1
        count += state == "a counter"
        time.sleep(3 if (state, n) == ("one slow record", 500) else 0)

    with pytest.raises(zmr.TaskError, match="'count'") if state == "a counter" else nullcontext():
        run(fn_map, None, range(1000))
    mapped = Counter((tmp_path / "calls").read_text().split())
    assert set(mapped.values()) == {1}
    assert state == "a counter" or len(mapped) == 1000
