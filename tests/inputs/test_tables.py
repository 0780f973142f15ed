"""`zmr.tables` gives `zmr.csv`'s rows, whichever way a block takes, and reads Parquet."""

import os
import random
from unittest import mock

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zmr
from tests.conftest import share, shared
from tests.inputs.generated import logs
from tests.inputs.reading import located, plan, saved
from zmr import agg
from zmr.inputs import splits
from zmr.inputs.tables.blocks import TableReader
from zmr.protocol.model import Skipped

TYPES = {"time": int, "speed": float, "gear": str}


def rows_of(chunk):
    if chunk.halves:
        return [row for half in chunk.halves() for row in rows_of(half)]
    return [(os.path.basename(chunk.locate(0)), *chunk.records[0].to_dicts())]


def table_rows(reader, size=None, sent=False, block=1 << 16):
    """As `located` has them."""
    found = []
    for held in plan(reader, size, sent):
        for chunk, _, _ in splits.read(reader, held.extents, {}, block):
            is_bad = isinstance(chunk, Skipped)
            found += [(os.path.basename(chunk.where), chunk)] if is_bad else rows_of(chunk)
    return found


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except zmr.InputError as error:
        return str(error)


def assert_same_rows(path, columns, *how, skim=50):
    """Polars gets even the smallest block here."""
    expected = outcome(located, zmr.csv(path, columns=columns), *how)
    with (
        mock.patch("zmr.inputs.tables.blocks._FEWEST_BYTES", 1),
        mock.patch.multiple("zmr.inputs.csv.skimming", BLOCK=skim, _LINE=max(1, skim // 4)),
    ):
        found = outcome(table_rows, zmr.tables(path, columns), *how)
    assert found == expected


cutting = st.tuples(st.none() | st.integers(20, 500), st.booleans(), st.integers(20, 500))


@pytest.mark.slow
@settings(max_examples=60)
@given(logs(), cutting, st.integers(1, 200))
def test_a_generated_log_gives_the_rows_of_csv(tmp_path, log, how, skim):
    assert_same_rows(saved(tmp_path, log.text), log.columns, *how, skim=skim)


ODD_CELLS = [
    *["-", "NA", "nan", "inf", "1e3", "+1", ".5", "1_0", "0x1", "é", "x", "1,5", "#", "007"],
    "",
    " ",
    " 1",
    "1 ",
    '"2"',
]
ODD_CELLS += ["\t1", "\0", "\r", "\ufeff", "9" * 19, "9" * 40, "time", "1;2"]
ODD_LINES = ["", ",,", "1,2", "1,2,3,4,5", "# note", "time,speed,gear", "gear,time,speed"]


@pytest.mark.slow
@settings(max_examples=400)
@given(st.randoms(use_true_random=True), cutting, st.integers(1, 200))
def test_a_plain_log_with_a_few_oddities_gives_the_rows_of_csv(tmp_path, rng, how, skim):
    gap = rng.choice([",", ", ", ";", "\t"])
    end = rng.choice(["", "", gap]) + rng.choice(["\n", "\r\n"])
    rows = [[str(n), str(rng.randrange(999) / 8), str(rng.randrange(6))] for n in range(40)]
    for _ in range(rng.randrange(3)):
        rng.choice(rows)[rng.randrange(3)] = rng.choice(ODD_CELLS)
    for _ in range(rng.randrange(3)):
        rows.insert(rng.randrange(10, 41), rng.choice(ODD_LINES).split(","))
    top = rng.choice(["", "", "\ufeff", "\0\0", "Voilà\n"]) + gap.join(TYPES) + "\n"
    text = top + "".join(gap.join(row) + end for row in rows)
    columns = dict(rng.sample(sorted(TYPES.items()), rng.randint(1, 3)))
    path = saved(tmp_path, text[: len(text) - rng.choice([0, 0, 1, 2, 4])])
    assert_same_rows(path, columns, *how, skim=skim)


def test_real_logs_give_the_rows_of_csv():
    columns = {"VEHICLE_SPEED ()": float, "ENGINE_LOAD ()": float}
    tables = zmr.tables(shared("obd"), columns)
    assert pl.concat(tables).to_dicts() == list(zmr.csv(shared("obd"), columns=columns))


@pytest.mark.parametrize("row", ["{},1.5,3", "{},-,3", " {},NaN,low"])
def test_polars_parses_the_regular_blocks(tmp_path, row):
    path = saved(tmp_path, "time,speed,gear\n" + "".join(f"{row}\n".format(n) for n in range(9000)))
    with mock.patch.object(TableReader, "_plain_columns", return_value=None) as in_python:
        [table] = zmr.tables(path, TYPES)
    assert table.schema == {"time": pl.Int64, "speed": pl.Float64, "gear": pl.String}
    assert table.to_dicts() == list(zmr.csv(path, columns=TYPES))
    assert {call.args for call in in_python.call_args_list} <= {("",)}


def test_a_row_that_is_too_long_is_not_hidden_by_one_that_is_too_short(tmp_path):
    rows = [f"{n},1.5,3\n" for n in range(30_000)]
    rows[20_000:20_002] = ["1,2.5\n", "1,2.5,3,4\n"]
    path = saved(tmp_path, "time,speed,gear\n" + "".join(rows))
    with pytest.raises(zmr.InputError, match="line 20003: this row has more cells"):
        list(zmr.tables(path, {"time": int}))


def test_types_are_never_guessed(tmp_path):
    with pytest.raises(TypeError, match="never guesses"):
        zmr.tables("*.csv", ["speed"])
    with pytest.raises(zmr.InputError, match="never guesses"):
        list(zmr.tables(saved(tmp_path, "speed\n1\n").parent))


def test_only_the_rows_that_fail_are_skipped(run, tmp_path):
    path = saved(
        tmp_path, "time,gear\n" + "".join(f"{n},{n % 5}\n" for n in range(100)) + "100,R\nx,1\n"
    )
    result = run(
        lambda table: table.select(gear=pl.col("gear").cast(int), time="time"),
        agg.count,
        zmr.tables(path, {"time": int, "gear": str}),
        skip_bad_records=True,
    )
    assert result == dict.fromkeys(range(5), 20)
    assert sorted(each.where[-8:] for each in result.skipped) == ["line 102", "line 103"]
    assert result.stats.records == 100


@pytest.fixture
def parquet(tmp_path):
    noise = [random.Random(n).randbytes(200) for n in range(3000)]
    table = pa.table({"n": range(3000), "car": ["ada", "bo", None] * 1000, "noise": noise})
    pq.write_table(table, path := tmp_path / "trips [1].parquet", row_group_size=700)
    return path


@pytest.mark.parametrize("sent", [False, True])
@pytest.mark.parametrize("size", [None, 50_000])
def test_parquet_is_split_by_its_rows(parquet, size, sent):
    reader = zmr.tables(parquet, {"car": str, "n": float})
    planned = plan(reader, size, sent)
    tables = [c for held in planned for c, _, _ in splits.read(reader, held.extents, {}, 1)]
    expected = pl.read_parquet(parquet, glob=False).select("car", pl.col("n").cast(float))
    assert pl.concat(chunk.records[0] for chunk in tables).equals(expected)
    assert rows_of(tables[-1])[-1][0] == "trips [1].parquet, row 3000"
    assert len(planned) > 10 if size else len(planned) == 1
    assert sum(held.blob.size for held in planned) < parquet.stat().st_size / 10


def test_a_parquet_column_is_found_by_its_exact_name_first(tmp_path):
    pl.DataFrame({"a": [1], " a": [2], " b": [3]}).write_parquet(tmp_path / "f.parquet")
    assert pl.concat(zmr.tables(tmp_path, ["a", "b"])).to_dicts() == [{"a": 1, "b": 3}]


def test_a_parquet_file_says_what_is_wrong_with_it(parquet, run):
    with pytest.raises(zmr.InputError, match="no column 'speed' among"):
        list(zmr.tables(parquet, ["speed"]))
    with pytest.raises(zmr.InputError, match="'car' holds String, not int"):
        list(zmr.tables(parquet, {"car": int}))
    saved(parquet.parent, parquet.read_bytes()[:-100], "cut.parquet")
    tables = zmr.tables(parquet.parent, ["car", "n"])
    result = run(lambda table: table, agg.count, tables, skip_bad_records=True)
    assert result == {None: 1000, "ada": 1000, "bo": 1000}
    assert ["lacks its end" in each.error for each in result.skipped] == [True]
    with pytest.raises(zmr.InputError, match="can't be read as Parquet"):
        list(zmr.tables(saved(parquet.parent, "a,b\n1,2\n", "text.parquet")))


@pytest.mark.slow
def test_a_repeated_job_reads_tables_on_the_cars(fleet, parquet):
    fleet.broker()
    fleet.worker("car1", share(fleet, "car1", {"a.parquet": parquet.read_bytes()}))
    fleet.worker("car2", share(fleet, "car2", {"b.csv": "n;car\n" + "7,5;bo\n" * 9000}))
    fleet.joined("car1", "car2")
    tables = zmr.tables("fleet://trips", {"car": str, "n": float})
    several = {"rows": agg.count, "median": agg.quantile(0.5)}
    with fleet.connect() as cluster:
        job = zmr.submit(lambda table: table, several, tables, cluster=cluster, detach=True)
        assert job.result()["bo"] == {"rows": 10_000, "median": 7.5}
        share(fleet, "car2", {"c.csv": "car,n\n" + "bo,9\n" * 10_000})
        job.refresh()
        result = job.result()
    assert result["bo"] == {"rows": 20_000, "median": 9}
    assert (result.cars["car1"].records, result.cars["car2"].records) == (3000, 19_000)
