"""No bytes from another machine become running code."""

import array
import collections
import datetime
import decimal
import enum
import fractions
import os
import pathlib
import pickle
import re
import statistics
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import zmr
from zmr.data import arrays, arrow, frames
from zmr.data.codec import Codec, NotAllowed


def strict(*modules):
    codec = Codec()
    codec.allow, codec.modules, codec.may_import = (), set(modules), False
    return codec


class Gear(enum.Flag):
    LOW = 1
    HIGH = 2


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


@pytest.mark.parametrize(
    "value",
    [
        [1j, range(3), bytearray(b"a"), {1}, frozenset({1}), array.array("d", [1])],
        [collections.Counter("ab"), collections.defaultdict(list, a=[1]), collections.deque([1])],
        [datetime.datetime(2026, 1, 1, tzinfo=zoneinfo.ZoneInfo("UTC")), datetime.UTC],
        [decimal.Decimal(1), fractions.Fraction(1, 3), uuid.uuid1(1, 1), pathlib.Path("a")],
        [Gear.LOW | Gear.HIGH],
        [np.float64(1), np.int8(1), np.str_(""), np.datetime64("2026"), np.True_],
        [np.arange(6).reshape(2, 3).T, np.zeros(2, [("a", "i4"), ("b", "U2")]), np.array([])],
        [np.array([[1], None], object), np.array(["a"], "T")],
    ],
    ids=lambda value: type(value[0]).__name__,
)
def test_usual_values_pass(value):
    codec = strict("tests")
    assert repr(codec.loads(codec.dumps(value))) == repr(value)


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps(Call(eval, "1")),
        pickle.dumps(Call(getattr, 1, "real")),
        pickle.dumps(Call(np.ndarray, 1, "O", bytes(8))),
        pickle.dumps(Call(strict)),  # a function of the user's, not a class
        b"\x80\x04c" + __name__.encode() + b"\nos.getpid\n)R.",  # reached through a user's module
        b"\x80\x04c" + __name__.encode() + b"\nCodec\n)R.",  # imported there, not defined
        b"\x80\x04ctests.sim.__main__\nx\n.",  # whose import would run it
        b"\x80\x04cuuid\nUUID.__init__.__globals__\n.",
    ],
)
def test_nothing_else_is_called(data):
    with pytest.raises(NotAllowed, match="allow="):
        strict("tests").loads(data)


def test_what_a_lying_worker_sends_runs_neither_on_a_reducer_nor_on_the_client(fleet, tmp_path):
    """Unconfined, so that only the list stands in the way."""
    marker = str(tmp_path / "ran")

    class Payload:
        def __reduce__(self):
            return os.mkdir, (marker,)

    with fleet.up(2, "--no-sandbox").connect() as cluster:
        with pytest.raises(zmr.TaskError, match=r"(?s)posix\.mkdir.*worker: car"):
            zmr.run(lambda n: [(n, Payload())], lambda *_: 0, range(4), cluster=cluster)
        with pytest.raises(zmr.TaskError, match=r"(?s)posix\.mkdir.*loading the result"):
            zmr.run(lambda n: [(n, n)], lambda *_: Payload(), range(4), cluster=cluster)
    assert not os.path.exists(marker)


def test_the_error_gives_the_option_that_lets_a_class_through(steady):
    fn_map = lambda n: [(n, statistics.NormalDist(1, 2))]  # noqa: E731
    with steady.connect() as cluster:
        with pytest.raises(zmr.TaskError, match="NormalDist") as caught:
            zmr.run(fn_map, None, [0], cluster=cluster)
        names = re.findall(r"'([\w.]+)'", caught.value.error.partition("allow=")[2])
        for allow in (names, statistics.NormalDist):
            assert zmr.run(fn_map, None, [0], cluster=cluster, allow=allow)[0][0].stdev == 2


def passed(value):
    return strict().loads(strict().dumps(value))


def test_numpys_rarer_values_pass_unchanged():
    rows = np.rec.fromrecords([(1, "a")], names="n,s")
    for value in [
        np.array(["a", None], np.dtypes.StringDType(na_object=None)),
        np.array(["a", np.nan], np.dtypes.StringDType(na_object=np.nan)),
        rows,
        rows[0],
        np.array([(1, [2])], [("n", "i4"), ("any", "O")]),
        np.ma.array([1, 2], mask=[0, 1], fill_value=7),
        np.ma.array([1.5]),
        np.ma.masked,
        np.ones((2, 3), order="F"),
    ]:
        again = passed(value)
        assert (type(again), repr(again), again.strides) == (
            type(value),
            repr(value),
            value.strides,
        )


def pandas_frame():
    times = pd.date_range("2026-03-29", periods=3, freq="h", tz="Europe/Berlin")
    columns = {
        "float": [1.5, np.nan, 3],
        "text": ["a", None, "c"],
        "object": pd.Series(["a", "b", "c"], dtype=object),
        "mixed": [1, "b", (2,)],
        "nullable": pd.array([1, None, 3], "Int16"),
        "flag": pd.array([True, None, False]),
        "string": pd.array(["a", None, "c"], "string"),
        "category": pd.Categorical(["b", "a", None], ["b", "a"], ordered=True),
        "bands": pd.cut([1, 5, 9], 2),
        "zoned": times,
        "naive": times.tz_localize(None).as_unit("s"),
        "length": times - times[0],
        "period": pd.period_range("2026-01", periods=3, freq="M"),
        "sparse": pd.arrays.SparseArray([0, 0, 1]),
        "arrow": pd.array([1, None, 3], "int8[pyarrow]"),
    }
    return pd.DataFrame(columns)


def test_pandas_values_pass_unchanged():
    frame = pandas_frame()
    frame.attrs["car"] = "ada"
    for each in [
        frame,
        frame.iloc[:0],
        frame[[]],
        frame[["float", "float"]].iloc[::-1],
        frame.set_index(["text", "zoned"]),
        frame.set_index("zoned").asfreq("h"),
        frame[["float"]].groupby(frame["period"]).agg(["min", "max"]),
        *(frame.set_index(name) for name in frame if name != "sparse"),
    ]:
        pd.testing.assert_frame_equal(passed(each), each, check_index_type=True)
        assert passed(each).attrs == each.attrs
    for _, column in frame.items():
        pd.testing.assert_series_equal(passed(column), column)
        assert list(map(repr, passed(list(column)))) == list(map(repr, column))
    for scalar in [pd.NaT, pd.Timestamp("2026-10-25 02:30:00.000000001+01:00"), pd.offsets.Week(2)]:
        assert repr(passed(scalar)) == repr(scalar)


def test_tables_of_arrow_and_polars_pass_unchanged():
    table = pa.table({"n": [1, None], "s": pa.array(["a", "b"]).dictionary_encode()})
    for value in [
        table,
        table[:0],
        table.to_batches()[0],
        table[0],
        table[1].chunk(0),
        table[0][0],
    ]:
        assert (type(passed(value)), passed(value).equals(value)) == (type(value), True)
    frame = pl.DataFrame({"n": [1, None], "s": pl.Series(["a", "b"], dtype=pl.Categorical)})
    for value in [frame, frame["s"], frame.clear(), pl.Series([[1], None])]:
        assert repr(passed(value)) == repr(value)


@pytest.mark.parametrize(
    "call",
    [
        Call(arrays.array, "O", (1,), bytes(8)),
        Call(arrow.from_polars, "trips.arrow", False),
        Call(frames.timestamp, np.datetime64("2026"), "dateutil/trips"),
        Call(frames.offset, "__loader__", 1, False, {}),
    ],
)
def test_no_maker_takes_pointers_paths_or_other_names(call):
    with pytest.raises((ValueError, TypeError), match=r"objects|bytes-like|not a time|not one of"):
        passed(call)


def test_a_defaultdict_keeps_its_default_but_not_its_function():
    def tree():
        return collections.defaultdict(tree)

    counts, lists, branches = passed(
        [collections.defaultdict(lambda: 0, a=1), collections.defaultdict(lambda: [0]), tree()]
    )
    lists["a"].append(1)
    branches["a"]["b"]["c"] = 1
    assert (counts["a"], counts["b"], lists["b"], branches["b"]) == (1, 0, [0], {})
    assert passed(counts)["c"] == 0
    ids = collections.defaultdict(lambda: len(ids))
    with pytest.raises(TypeError, match="always gives the same"):
        passed(ids)


def test_frames_travel_between_cars_with_no_option(steady):
    frame, table = pandas_frame(), pa.table({"n": [1]})
    values = [frame, table, pl.DataFrame({"n": [1]}), collections.defaultdict(lambda: 7)]
    key = pd.Timestamp("2026-01-01", tz="UTC")
    with steady.connect() as cluster:
        [got] = zmr.run(lambda _: [(key, values)], None, [0], cluster=cluster)[key]
    pd.testing.assert_frame_equal(got[0], frame)
    assert (got[1], got[2].item(), got[3]["any"]) == (table, 1, 7)
