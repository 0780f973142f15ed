"""The sweep's jobs, each with the reader that a plain loop would use."""

import csv
import gzip
import json
import sqlite3
from collections.abc import Callable
from contextlib import closing
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import zmr
from zmr import agg

QUERY = "SELECT * FROM events"
TYPED = {"car": str, "speed": int}


def plain_lines(path, opener=open):
    with opener(path, "rt") as file:
        for line in file:
            yield line[:-1]


def plain_csv(path):
    with open(path, newline="") as file:
        yield from csv.DictReader(file)


def plain_jsonl(path):
    with open(path) as file:
        yield from map(json.loads, file)


def plain_sql(path):
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        yield from database.execute(QUERY)


def plain_parquet(path):
    import polars as pl

    return pl.read_parquet(path, columns=list(TYPED)).iter_rows(named=True)


def by_car(line):
    _, car, speed, _, _ = line.split(",")
    yield car, int(speed)


def by_car_and_hour(line):
    time, car, speed, _, _ = line.split(",")
    yield (car, int(time[11:13])), int(speed)


def by_load(line):
    _, car, _, load, _ = line.split(",")
    yield float(load), car


def by_day(line):
    time, _, speed, _, _ = line.split(",")
    yield date.fromisoformat(time[:10]), int(speed)


def by_second(line):
    time, _, speed, _, _ = line.split(",")
    yield datetime.fromisoformat(time), int(speed)


def all_together(line):
    yield "all", line


def by_start(line):
    yield line[:2], line


def row_by_car(row):
    yield row["car"], int(row["speed"])


def lines_by_car(lines):
    for line in lines:
        yield from by_car(line)


def text_by_car(text):
    return lines_by_car(text.splitlines())


def path_by_car(path):
    return lines_by_car(plain_lines(path))


def as_it_is(table):
    return table


def total(key, values):
    return sum(values)


def length(key, values):
    return sum(map(len, values))


class Case(NamedTuple):
    suffix: str
    fn_map: Callable
    fn_reduce: Any = agg.sum
    reader: Callable = zmr.lines
    plain_reader: Callable = plain_lines
    plain_map: Callable | None = None  # where the loop gets other records than `fn_map` does
    options: dict = {}


def _tables(paths):
    return zmr.tables(paths, TYPED)


def _sql(paths):
    return zmr.sql(paths, QUERY)


CASES = {
    "tuple keys": Case("txt", by_car_and_hour, total),
    "float keys, nearly all different": Case("txt", by_load, None),
    "date keys": Case("txt", by_day, agg.mean),
    "datetime keys, nearly all different": Case("txt", by_second, agg.max),
    "one hot key": Case("txt", all_together, length),
    "values of 200 kB": Case("long", by_start, length),
    "CSV": Case("csv", row_by_car, agg.sum, zmr.csv, plain_csv),
    "quoted CSV": Case("quoted", row_by_car, agg.sum, zmr.csv, plain_csv),
    "CSV as tables": Case("csv", as_it_is, agg.sum, _tables, plain_csv, row_by_car),
    "Parquet": Case("parquet", as_it_is, agg.sum, _tables, plain_parquet, row_by_car),
    "gzip": Case("gz", by_car, plain_reader=partial(plain_lines, opener=gzip.open)),
    "JSON Lines": Case("jsonl", row_by_car, agg.sum, zmr.jsonl, plain_jsonl),
    "SQL": Case("db", row_by_car, agg.sum, _sql, plain_sql),
    "files": Case("txt", text_by_car, agg.sum, zmr.files, lambda path: [Path(path).read_text()]),
    "paths": Case("txt", path_by_car, agg.sum, zmr.paths, lambda path: [path]),
    "combine, batch": Case(
        "txt", lines_by_car, total, plain_map=by_car, options={"combine": total, "batch": True}
    ),
    "reducers, split_size, skip_bad_records": Case(
        "txt",
        by_car,
        agg.quantile(0.9),
        options={"reducers": 16, "split_size": 4_000_000, "skip_bad_records": True},
    ),
}
