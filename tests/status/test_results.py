"""`zmr result`, and the files that it writes."""

import csv
import json
import math
from collections import Counter
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import zmr
from tests.jobs import total, words
from zmr.cli import results
from zmr.cli.columns import columns


def written(result, path):
    results.writer(path)(result)
    return path


@pytest.mark.parametrize(
    ("result", "table"),
    [
        ({}, {"key": [], "value": []}),
        (
            {("a", 1): (2.5, None)},
            {"key_1": ["a"], "key_2": [1], "value_1": [2.5], "value_2": [None]},
        ),
        ({1: {"mean": 2}, 2: {"p95": 3}}, {"key": [1, 2], "mean": [2, None], "p95": [None, 3]}),
        ({1: {"key": 2}}, {"key": [1], "value.key": [2]}),
        ({1: Counter([7, 7]), 2: {3, 10}}, {"key": [1, 2], "value": [[[7, 2]], [3, 10]]}),
        ({np.int64(1): np.arange(2000)}, {"key": [1], "value": [list(range(2000))]}),
        (
            {1: np.datetime64("2026-01-02", "ns")},
            {"key": [1], "value": ["2026-01-02T00:00:00.000000000"]},
        ),
        ({1: pd.DataFrame({"a": [5]})}, {"key": [1], "value": [[["a", [[0, 5]]]]]}),
        (
            {1: pl.DataFrame({"a": range(99)})},
            {"key": [1], "value": [[{"a": n} for n in range(99)]]},
        ),
        (
            {1: pd.NA, 2: pd.NaT, 3: bytearray(b"a")},
            {"key": [1, 2, 3], "value": [None, None, b"a"]},
        ),
        ({1: {"\udcff": np.longdouble("1.5")}}, {"key": [1], "\\udcff": ["1.5"]}),
        ({"bad \udcff": timedelta(minutes=1)}, {"key": ["bad \\udcff"], "value": [60.0]}),
    ],
)
def test_a_result_becomes_columns_with_nothing_cut_short(result, table):
    assert columns(result) == table


def test_text_in_a_csv_stays_text_and_numbers_stay_numbers(tmp_path):
    texts = ["=1+1", "+1", "-A1", "@SUM(A1)", "\t=1", "a;=1", 'say "hi"\n=2', "007"]
    result = {text: {"=name": -1.5} for text in texts}
    with written(result, tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    expected = [f"'{text}" for text in texts[:5]] + texts[5:]
    assert rows == [["key", "'=name"], *([text, -1.5] for text in expected)]


def test_json_lines_and_parquet_hold_the_same_table(tmp_path):
    result = {
        date(2026, 1, 2): {"n": 1, "huge": 10**30, "mixed": "a", "exact": Decimal("0.10")},
        date(2026, 1, 3): {"n": 2.5, "huge": 1, "mixed": [1], "exact": None},
    }
    lines = written(result, tmp_path / "out.jsonl").read_text().splitlines()
    first = {"key": "2026-01-02", "n": 1, "huge": 10**30, "mixed": "a", "exact": 0.1}
    assert (json.loads(lines[0]), len(lines)) == (first, 2)
    assert pl.read_parquet(written(result, tmp_path / "out.parquet")).rows() == [
        (date(2026, 1, 2), 1.0, str(10**30), "a", "0.10"),
        (date(2026, 1, 3), 2.5, "1", "[1]", None),
    ]


def test_no_time_is_shifted_and_no_infinity_is_lost(tmp_path):
    noon = datetime(2026, 1, 2, 12)
    in_tokyo = noon.replace(tzinfo=ZoneInfo("Asia/Tokyo"))
    fine = pd.Timestamp("2026-01-02 12:00:00.000000001")
    result = {noon: (in_tokyo, fine), noon + timedelta(1): (noon, None)}
    assert pl.read_parquet(written(result, tmp_path / "out.parquet")).rows() == [
        (noon, "2026-01-02T12:00:00+09:00", "2026-01-02T12:00:00.000000001"),
        (noon + timedelta(1), "2026-01-02T12:00:00", None),
    ]
    odd = written({1: [-math.inf, math.nan, Decimal("NaN")]}, tmp_path / "out.jsonl")
    assert json.loads(odd.read_text())["value"] == ["-Infinity", None, None]


def test_the_command(steady, tmp_path):
    with steady.connect() as cluster:
        job = zmr.submit(words, total, ["b =a b"], cluster=cluster, detach=True, name="shown")
        expected = '"key","value"\n"\'=a",1\n"b",2\n'
        assert steady.zmr("result", "shown").stdout == expected
        assert steady.zmr("result", job.id, "--so-far", "--out", tmp_path / "a.csv").stdout == ""
        assert (tmp_path / "a.csv").read_text() == expected
        assert "must end in .csv" in steady.zmr("result", "shown", "--out", "a.xlsx").stderr
        job.cancel()
