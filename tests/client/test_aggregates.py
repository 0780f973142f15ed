"""Each aggregate equals its plain definition, on rows and on tables, however they are split."""

import math
import statistics
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zmr
from zmr import agg
from zmr.agg.base import Several
from zmr.agg.values import present
from zmr.engine import tables

REPEATED_HOUR = pl.Series([datetime(2024, 10, 27, *at, tzinfo=UTC) for at in [(0, 45), (1, 10)]])
EDGES = [-(2**40), -3, 0, 0.5, 2, 2**53]


def quantile(values, q):
    """In exact fractions. `test_quantiles_and_histograms_are_numpys` ties it to numpy."""
    ordered = sorted(map(Fraction, values))
    rank, share = divmod(Fraction(q) * (len(ordered) - 1), 1)
    return ordered[rank] + (ordered[min(rank + 1, len(ordered) - 1)] - ordered[rank]) * share


def definitions(given):
    values = [value for value in given if value is not None]
    numbers = [value for value in values if value == value]
    nans = [math.nan] * (len(values) - len(numbers))

    def spreading(fn, least=1):
        return math.nan if nans else fn(numbers) if len(numbers) >= least else None

    bins = [sum(low <= n < high for n in numbers) for low, high in pairwise(EDGES)]
    bins[-1] += numbers.count(EDGES[-1])
    return {
        "sum": spreading(lambda ns: sum(map(Fraction, ns)), least=0),
        "count": len(values),
        "min": spreading(min),
        "max": spreading(max),
        "mean": spreading(lambda ns: sum(map(Fraction, ns)) / len(ns)),
        "std": spreading(lambda ns: statistics.stdev(map(Fraction, ns)), least=2),
        "distinct": len(set(numbers)) + bool(nans),
        "top": [*nans, *sorted(numbers, reverse=True)][:3],
        "quantile": spreading(lambda ns: quantile(ns, 0.375)),
        "histogram": bins,
    }


ALL = {
    **{name: getattr(agg, name) for name in ["sum", "count", "min", "max", "mean", "std"]},
    "distinct": agg.distinct,
    "top": agg.top(3),
    "quantile": agg.quantile(0.375),
    "histogram": agg.histogram(EDGES),
}
ROUNDED = {"mean", "std", "quantile"}


def assert_defined(found, values):
    """Sums of whole numbers must be exact, however large."""
    expected = definitions(values)
    floats = any(type(value) is float for value in values)
    largest = max((abs(value) for value in values if value and value == value), default=0)
    for name, result in found.items():
        if expected[name] is None:
            assert result is None, name
        elif name in ROUNDED or (name == "sum" and floats):
            slack = 0 if name == "std" else 1e-12 * largest
            wanted = float(expected[name])
            assert result == pytest.approx(wanted, rel=1e-9, abs=slack, nan_ok=True), name
        else:
            wanted = expected[name] if type(expected[name]) is list else [expected[name]]
            result = result if type(result) is list else [result]
            assert all(a == b or (a != a and b != b) for a, b in zip(result, wanted, strict=True))


def near(origin):
    return st.integers(origin - 5, origin + 5)


FLOATS = st.sampled_from([0.5, -0.0, 2.0]) | st.floats(-1e9, 1e9).map(lambda n: round(n, 3))
KINDS = [
    (st.integers(-4, 4), pl.Int8),
    (st.integers(-(2**45), 2**45), pl.Int64),
    (st.integers(-(2**63), 2**63 - 1) | near(2**63 - 6), pl.Int64),
    (near(2**64 - 6), pl.UInt64),
    (near(2**126), pl.Int128),
    (near(10**60) | st.integers(-(10**200), 10**200), pl.Object),
    (st.booleans(), pl.Boolean),
    (FLOATS, pl.Float64),
    (FLOATS | st.builds(float, st.just("nan")), pl.Float64),
    (near(1_700_000_000).map(lambda n: n + 0.25), pl.Float64),
]


@st.composite
def split_pairs(draw):
    values, dtype = draw(st.sampled_from(KINDS))
    pairs = st.tuples(st.sampled_from(["a", "b", None]), values | st.none())
    return draw(st.lists(st.lists(pairs, max_size=8), min_size=1, max_size=5)), dtype


def as_table(pairs, dtype, library="polars"):
    keys = pl.Series([key for key, _ in pairs], dtype=pl.String)
    table = pl.DataFrame({"k": keys, "v": pl.Series([value for _, value in pairs], dtype=dtype)})
    return table.to_arrow() if library == "arrow" else table


def by_key(splits):
    groups = {}
    for pairs in splits:
        for key, value in pairs:
            groups.setdefault(key, []).append(value)
    return groups


@pytest.mark.slow
@settings(max_examples=250)
@given(split_pairs(), st.sets(st.sampled_from(sorted(ALL)), min_size=1, max_size=3), st.randoms())
def test_states_from_rows_and_tables_merge_in_any_order(drawn, names, rng):
    splits, dtype = drawn
    several = Several({name: ALL[name] for name in sorted(names)})
    states = []
    for pairs in splits:
        folded = tables.folded(as_table(pairs, dtype), several) if rng.random() < 0.6 else None
        rows = by_key([pairs]).items()
        states.append(list(folded or [(key, several.fold(present(vs))) for key, vs in rows]))
    for key, its_own in by_key(states).items():
        rng.shuffle(its_own)
        cut = rng.randint(1, len(its_own))
        merged = several.merge([several.merge(its_own[:cut]), *its_own[cut:]])
        assert_defined(several.finish(merged), by_key(splits)[key])
        assert_defined(several(key, by_key(splits)[key]), by_key(splits)[key])


@pytest.mark.slow
@settings(max_examples=80)
@given(split_pairs(), st.sampled_from([ALL, {"sum": agg.sum}, agg.sum]), st.booleans())
def test_a_job_gives_the_definitions_on_rows_and_on_tables(run, drawn, fn_reduce, on_tables):
    splits, dtype = drawn

    def fn_map(pairs):
        values = pl.Series([value for _, value in pairs], dtype=dtype)
        return pl.DataFrame({"k": [key for key, _ in pairs], "v": values}) if on_tables else pairs

    result = run(fn_map, fn_reduce, splits)
    assert result.keys() == by_key(splits).keys()
    for key, found in result.items():
        assert_defined({"sum": found} if fn_reduce is agg.sum else found, by_key(splits)[key])


@given(st.lists(FLOATS, min_size=1), st.floats(0, 1))
def test_quantiles_and_histograms_are_numpys(values, q):
    assert agg.quantile(q)(None, values) == pytest.approx(np.quantile(values, q), abs=1e-6)
    assert agg.histogram(EDGES)(None, values) == np.histogram(values, EDGES)[0].tolist()


def test_numpys_small_numbers_do_not_wrap_round(run):
    result = run(lambda n: [(0, np.uint8(n))], {"sum": agg.sum, "std": agg.std}, [200, 100, 150])
    assert result == {0: {"sum": 450, "std": 50}}
    assert run(lambda _: [(0, np.uint8(200))] * 2, agg.sum, range(2)) == {0: 800}


def test_arrays_of_small_numbers_do_not_wrap_round(run):
    pixels = [np.array([200, 1], "u1"), np.array([100, 2], "u1")]
    for split_size in (1, 2):
        both = {"sum": agg.sum, "mean": agg.mean}
        [found] = run(lambda each: [(0, each)], both, pixels, split_size=split_size).values()
        assert (found["sum"].tolist(), found["mean"].tolist()) == ([300, 3], [150, 1.5])
    assert agg.sum(None, [*pixels, np.array([0.5, 0.5])]).tolist() == [300.5, 3.5]
    with pytest.raises(OverflowError, match="astype"):
        agg.mean(None, [np.array([1_700_000_000 * 10**9])] * 6)


def test_an_outlier_costs_a_deviation_no_digits():
    values = [1e9] + [0.1] * 100_000
    merged = agg.std.merge([agg.std.fold(values[:1]), agg.std.fold(values[1:])])
    for found in (agg.std(None, values), agg.std.finish(merged)):
        assert found == pytest.approx(statistics.stdev(values), rel=1e-11)


def test_values_need_not_be_floats(run):
    days = [date(2025, 1, day) for day in (3, 1, 2)]
    assert run(lambda day: [(0, day)], agg.min, days) == {0: days[1]}
    assert agg.quantile(0.25)(None, [Decimal(1), Decimal(2)]) == Decimal("1.25")
    assert agg.top(1)(None, [(1.0, "a"), (2.0, "b")]) == [(2.0, "b")]
    assert agg.min(None, [(math.nan, "a"), (2.0, "b")]) == (2.0, "b")
    minutes = [timedelta(minutes=1), None, timedelta(minutes=3)]
    assert run(lambda each: [(0, each)], agg.mean, minutes) == {0: timedelta(minutes=2)}
    assert agg.count(None, [pd.NA, 1]) == 1
    assert agg.quantile(0.7)(None, [-math.inf, 1.0]) == -math.inf
    one = np.ones(2)
    assert run(lambda _: [(0, one)] * 2, agg.mean, range(3))[0].tolist() == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("fn_reduce", [agg.sum, agg.max, None])
def test_many_keys_that_seldom_repeat(run, fn_reduce):
    def fn_map(part):
        return (
            ((n * 7919 % 90_001, "x"), n % 3) for n in range(part * 50_000, (part + 1) * 50_000)
        )

    groups = by_key(map(fn_map, range(2)))
    expected = [(k, fn_reduce(k, vs) if fn_reduce else vs) for k, vs in sorted(groups.items())]
    assert list(run(fn_map, fn_reduce, range(2)).items()) == expected


@pytest.mark.parametrize("library", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table])
def test_a_table_means_the_same_as_its_rows(run, library):
    def fn_map(n):
        return library({"*": ["b", "a", "b"], "gear": [n, 1, n], "load": [1.5, 2.0, 4.0]})

    assert run(fn_map, None, [1, 2]) == {("a", 1): [2, 2], ("b", 1): [1.5, 4], ("b", 2): [1.5, 4]}
    assert run(fn_map, agg.sum, [1, 2]) == {("a", 1): 4, ("b", 1): 5.5, ("b", 2): 5.5}


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"k": [0.0, -0.0, math.nan], "v": pd.array([1, None, 2], dtype="Int64")}),
        pd.DataFrame({"k": ["a", None, "a"], "v": [1.0, 2.0, math.nan]}, index=[7, 1, 0]),
        pd.DataFrame({"k": [True, False, True], "v": np.float32([0.1, 0.2, 0.3])}),
        pl.DataFrame({"k": [0.0, -0.0, math.nan, None], "v": ["é", "z", None, "a"]}),
        pl.DataFrame({"k": [1, 1], "v": pl.Series(["z", "a"], dtype=pl.Enum(["z", "a"]))}),
        pl.DataFrame({"k": [1, 1], "v": pl.Series(["z", "a"], dtype=pl.Categorical)}),
        pl.DataFrame({"k": [1, 1, 2], "v": [True, False, None]}),
        pa.table({"k": pa.array([0, 1], pa.timestamp("ms", "+05:30")), "v": [1, 2]}),
        pl.DataFrame({"k": 1, "v": REPEATED_HOUR.dt.convert_time_zone("Europe/Berlin")}),
        pa.table({"k": [date(2025, 1, 1)] * 2, "v": [b"b", b"a"]}),
    ],
)
def test_polars_folds_a_table_as_python_folds_its_rows(run, table):
    several = {"min": agg.min, "count": agg.count, "top": agg.top(2), "distinct": agg.distinct}
    rows = run(lambda given: given, None, [table])
    expected = {key: Several(several)(key, values) for key, values in rows.items()}
    assert repr(dict(run(lambda given: given, several, [table]))) == repr(expected)


def test_with_an_aggregate_no_row_becomes_an_object():
    columns = {"k": np.arange(1000) % 2, "v": np.arange(1000.0) % 10}
    for library in (pl.DataFrame, pd.DataFrame, pa.table):
        assert len(list(tables.folded(library(columns), Several(ALL)))) == 2


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (pl.DataFrame({"v": [1]}), "one column"),
        (pd.DataFrame({"k": [1], "a": [2], "b": [3]}).groupby("k").sum(), "reset_index"),
        (pd.DataFrame({"a": [2], "b": [3]}, index=["ada"]), "reset_index"),
    ],
)
def test_a_table_with_no_plain_key_says_what_to_do(run, table, words):
    with pytest.raises(zmr.TaskError, match=words):
        run(lambda given: given, agg.sum, [table])


def test_a_bad_pair_or_key_is_named_whichever_way_pairs_are_gathered(run):
    for no_pair in [(1, 1, 1), {10, 3}, b"ab"]:
        with pytest.raises(zmr.TaskError, match="pair belongs"):
            run(lambda given: [given], agg.sum, [no_pair])
    with pytest.raises(zmr.TaskError, match="type list") as raised:
        run(lambda n: [([] if n == 25_000 else n, n)], None, range(30_000), split_size=30_000)
    assert raised.value.where == "item 25000"


@pytest.mark.parametrize(
    ("fn_reduce", "combine", "words"),
    [
        (agg.mean, agg.sum, "brings its own combiner"),
        (lambda _, values: len(values), agg.count, "applied twice"),
        (agg.top, None, "needs its argument"),
        ({"n": len}, None, "must be an aggregate"),
    ],
)
def test_a_wrong_use_is_refused(run, fn_reduce, combine, words):
    with pytest.raises(TypeError, match=words):
        run(lambda n: [(n, n)], fn_reduce, [1], combine=combine)


def test_aggregates_work_in_stages_and_travel_between_cars(steady):
    sums = zmr.stage(lambda n: [(n % 4, n)], agg.sum, range(100))
    with steady.connect() as cluster:
        result = zmr.run(lambda total: [("all", total)], ALL, sums, cluster=cluster)
    assert_defined(result["all"], [sum(range(start, 100, 4)) for start in range(4)])
