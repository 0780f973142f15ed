"""The script that submitted the jobs in this sample, with zmr 0.2.0."""

import dataclasses
import decimal
import functools
from collections import defaultdict

import config
import numpy as np
import pandas as pd
import polars as pl
from fleetlib import rules

import zmr
from zmr import agg

config.LIMIT = 50
config.BANDS["top"] = 80
config.Unit.factor = 2
config.settings()["offset"] = 1
decimal.getcontext().prec = 3
ROWS = zmr.csv("fleet://trips/*.csv", columns={"Speed": float, "Load": float})


@dataclasses.dataclass
class Peak:
    speed: float


class Mine(rules.Rule):
    def test(self, speed):
        return speed < 45


@functools.cache
def band(speed):
    return int(speed // 40 * 40)


def by_band(table):
    return table.select(band=pl.col("Speed") // 40 * 40, load="Load")


def with_modules(row):
    yield "fast", int(config.is_fast(row["Speed"]))
    yield "scaled", config.scaled(row["Speed"])
    yield from rules.judge(row["Speed"])


def with_a_file(path):
    with open("factor.txt") as file:
        yield "rows", int(file.read()) * len(list(zmr.csv(path)))


def shapes(key, speeds):
    counts = defaultdict(lambda: 0, rows=len(speeds))
    third = decimal.Decimal(1) / 3
    return Peak(max(speeds)), np.sort(speeds), pd.Series(speeds), pl.Series(speeds), counts, third


def ask(name, *job, **options):
    zmr.submit(*job, name=name, detach=True, **options).result()


loads = {
    "mean": agg.mean,
    "median": agg.quantile(0.5),
    "top": agg.top(1),
    "bins": agg.histogram([0, 50, 100]),
}
tables = zmr.tables("fleet://trips/*.csv", columns={"Speed": float, "Load": float})
ask("tables", by_band, loads, tables, every=3600)
ask("rows", lambda row: [(band(row["Speed"]), row["Speed"])], shapes, ROWS, every=3600)
ask("modules", with_modules, agg.sum, ROWS, every=3600)
counts = zmr.stage(lambda row: [(band(row["Speed"]), 1)], agg.sum, ROWS, per_car=True)
ask("stages", lambda _, count: [("most", count)], agg.max, counts, every=3600)
ask("files", with_a_file, agg.sum, zmr.paths("fleet://trips/*.csv"), files="factor.txt", every=3600)
query = zmr.sql("fleet://trips/*.db", "select n from t where n > ?", (1,))
ask("sql", lambda row: [("n", row["n"])], agg.sum, query, every=3600)
ask("lines", lambda line: [("lines", 1)], agg.count, zmr.lines("fleet://trips/*.csv"), every=3600)
