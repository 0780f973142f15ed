"""The mean engine load by speed band through `zmr.tables`, beside the libraries that users know.

Run as a module, this serves one of them, as `systems` does.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tools.benchmark import data, logs
from tools.benchmark.compare import race, served
from tools.benchmark.logs import LOAD, SPEED, digest_of
from tools.benchmark.release import checked_out
from tools.testbed.fleet import Fleet

# A row has one cell more than the header has names, so the rivals are told the columns.
CELLS = [f"c{number}" for number in range(28)]
ON_THE_CARS = f"""
    import time, polars as pl, zmr
    def by_band(table):
        return table.select(band=pl.col({SPEED!r}) // 20 * 20, load={LOAD!r})
    began = time.monotonic()
    logs = zmr.tables("fleet://logs/*.csv", columns={{{SPEED!r}: float, {LOAD!r}: float}})
    result = zmr.run(by_band, zmr.agg.mean, logs)
    print([time.monotonic() - began, list(map(list, result.items()))])
"""
SERVE = """
import socket, subprocess, sys
with socket.create_server(("", 7000)) as server:
    print(flush=True)
    subprocess.run(["zstd", "-qc", sys.argv[1]], stdout=server.accept()[0])
"""
COPY = """
    import socket, subprocess, sys, time
    from tools.benchmark.tables import with_polars
    mean = with_polars()
    began = time.monotonic()
    links = {car: socket.create_connection((car, 7000)) for car in sys.argv[1:]}
    copies = [subprocess.Popen(["zstd", "-qdo", f"{car}.csv"], stdin=links[car]) for car in links]
    assert not any([copy.wait() for copy in copies])
    result = mean([f"{car}.csv" for car in sys.argv[1:]])
    print([time.monotonic() - began, list(map(list, result.items()))])
"""


def with_zmr():
    import polars as pl

    import zmr

    cluster = zmr.LocalCluster(2, 1)

    def by_band(table):
        return table.select(band=pl.col(SPEED) // 20 * 20, load=LOAD)

    def mean(files):
        rows = zmr.tables(files, columns={SPEED: float, LOAD: float})
        return zmr.run(by_band, zmr.agg.mean, rows, cluster=cluster)

    return mean


def with_polars():
    import polars as pl

    def mean(files):
        if files[0].endswith(".parquet"):
            rows = pl.scan_parquet(files).select(c2=SPEED, c4=LOAD)
        else:
            schema = dict.fromkeys(CELLS, pl.Float64)
            rows = pl.scan_csv(files, has_header=False, skip_lines=1, schema=schema)
        return dict(rows.group_by(pl.col("c2") // 20 * 20).agg(pl.mean("c4")).collect().rows())

    return mean


def with_pandas():
    import pandas as pd

    def mean(files):
        rows = pd.concat(pd.read_csv(f, usecols=[SPEED, LOAD], index_col=False) for f in files)
        return rows[LOAD].groupby(rows[SPEED] // 20 * 20).mean().to_dict()

    return mean


def with_duckdb():
    import duckdb

    def mean(files):
        columns = dict.fromkeys(CELLS, "DOUBLE")
        rows = f"read_csv({files}, auto_detect=false, header=false, skip=1, columns={columns})"
        query = f"SELECT floor(c2 / 20) * 20, avg(c4) FROM {rows} GROUP BY 1"
        return dict(duckdb.sql(query).fetchall())

    return mean


def with_spark():
    from pyspark.sql import SparkSession
    from pyspark.sql import functions as f

    from tools.benchmark.systems import Spark

    Spark()
    session = SparkSession.builder.config("spark.sql.shuffle.partitions", 2).getOrCreate()

    def mean(files):
        schema = ", ".join(f"{cell} DOUBLE" for cell in CELLS)
        rows = session.read.csv(files, header=True, schema=schema)
        return dict(rows.groupBy(f.floor(rows.c2 / 20) * 20.0).avg("c4").collect())

    return mean


SYSTEMS = {
    "zmr": with_zmr,
    "Polars": with_polars,
    "pandas": with_pandas,
    "DuckDB": with_duckdb,
    "PySpark": with_spark,
}


def _show(row):
    ours = row.pop("zmr")
    others = (f"{name} {seconds:.2f} s ({seconds / ours:.2f})" for name, seconds in row.items())
    return ", ".join([f"zmr {ours:.2f} s", *others])


def tables():
    """In brackets is how many times as long each takes as zmr."""
    with ExitStack() as stack:
        ask = {name: stack.enter_context(served(__name__, name)) for name in SYSTEMS}
        then = stack.enter_context(served(logs.__name__, stack.enter_context(checked_out("0.1.0"))))
        for files in (8, 1):
            folder = data.obd_logs(400 * data.MB, files)
            runs = {name: partial(ask[name], folder) for name in SYSTEMS}
            runs["zmr.csv of 0.1.0"] = partial(then, f"text {folder}")
            rounds = dict.fromkeys(runs, 15) | {"PySpark": 5, "zmr.csv of 0.1.0": 3}
            yield f"400 MB of CSV in {files} files", _show(race(runs, rounds))
        folder = data.as_parquet(data.obd_logs(400 * data.MB, 8))
        runs = {name: partial(ask[name], folder) for name in ("zmr", "Polars")}
        yield "the same rows as Parquet", _show(race(runs, dict.fromkeys(runs, 15)))


def on_cars():
    """Each car's first job, so nothing is warm, against fetching the logs as zstd packs them."""
    files = sorted(data.obd_logs(400 * data.MB, 4).iterdir())
    names = [f"car{number}" for number in range(1, 5)]
    with tempfile.TemporaryDirectory() as folder, Fleet(folder, namespaces=True) as fleet:
        fleet.broker()
        for name, path in zip(names, files, strict=True):
            (shared := fleet.host(name).folder / "logs").mkdir()
            copy = shutil.copy(path, shared)
            fleet.worker(name, f"--share=logs={shared}")
            server = fleet.start(name, sys.executable, "-c", SERVE, copy, stdout=subprocess.PIPE)
            server.stdout.readline()
        fleet.joined(*names)
        for name in [*names, "broker", "client"]:
            fleet.host(name).shape("20mbit")
        ours, result = json.loads(fleet.run(ON_THE_CARS))
        copying, theirs = json.loads(fleet.run(COPY, *(fleet.host(n).address for n in names)))
        assert digest_of(dict(result)) == digest_of(dict(theirs))
        yield "four cars with 100 MB each", _show({"zmr": ours, "zstd and Polars": copying})


def serve(name):
    answers, sys.stdout = os.fdopen(os.dup(1), "w", 1), sys.stderr
    os.dup2(2, 1)
    mean = SYSTEMS[name]()
    for folder in map(str.strip, sys.stdin):
        files = sorted(map(str, Path(folder).iterdir()))
        began = time.perf_counter()
        result = mean(files)
        print(json.dumps([time.perf_counter() - began, digest_of(result)]), file=answers)


if __name__ == "__main__":
    serve(sys.argv[1])
