"""Seeded events in each format that zmr reads, half of them on each of two cars."""

import gzip
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl

from tools.benchmark import data

CARS = ("car1", "car2")
COLUMNS = ("time", "car", "speed", "load", "note")
_ROW = 110  # bytes, as a line of text
_WORDS = ["idle", "stop", "merge", "cruise", "climb", "rain", "night", "tunnel", "queue", "depot"]


def _events(rows, rng):
    draw = np.random.default_rng(rng.getrandbits(64))
    seconds = pl.Series(draw.integers(1_600_000_000, 1_900_000_000, rows))
    notes = pl.Series([" ".join(rng.choices(_WORDS, k=10)) for _ in range(1000)])
    return pl.select(
        time=pl.from_epoch(seconds).dt.strftime("%Y-%m-%dT%H:%M:%S"),
        car="van-" + pl.Series(draw.integers(0, 500, rows)).cast(str),
        speed=draw.integers(0, 130, rows),
        load=draw.random(rows).round(9),
        note=notes.gather(draw.integers(0, 1000, rows)),
    )


def _write(table, stem, rng):
    text = table.write_csv(include_header=False).encode()
    stem.with_suffix(".txt").write_bytes(text)
    stem.with_suffix(".gz").write_bytes(gzip.compress(text, 1))
    table.write_csv(stem.with_suffix(".csv"))
    with_commas = table.with_columns(pl.col("note").str.replace(" ", ', "', literal=True))
    with_commas.write_csv(stem.with_suffix(".quoted"), quote_style="non_numeric")
    table.write_ndjson(stem.with_suffix(".jsonl"))
    table.write_parquet(stem.with_suffix(".parquet"))
    with closing(sqlite3.connect(stem.with_suffix(".db"))) as database, database:
        database.execute(f"CREATE TABLE events {COLUMNS}")
        database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", table.iter_rows())
    length = min(len(text), 200_000)
    lines = (rng.randbytes(length // 2).hex() + "\n" for _ in range(len(text) // length))
    stem.with_suffix(".long").write_text("".join(lines))


def events(size):
    """A folder for each car, with one file of each kind for a small size and four for a large."""
    each = 4 if size > data.MB else 1

    def fill(folder, rng):
        for car in CARS:
            (folder / car).mkdir()
            for number in range(each):
                rows = max(1, size // _ROW // len(CARS) // each)
                _write(_events(rows, rng), folder / car / str(number), rng)

    return data.kept(f"events-{size}", fill)
