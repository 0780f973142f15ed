"""The mean engine load by speed band over CSV logs, beside the first release's `zmr.csv`.

Run as a module, this serves one version of zmr, as `systems` serves one system.
"""

import hashlib
import json
import os
import sys
import time
from functools import partial

from tools.benchmark import data
from tools.benchmark.compare import race, served
from tools.benchmark.release import checked_out

SPEED, LOAD = "VEHICLE_SPEED ()", "ENGINE_LOAD ()"
SIZES = {
    "400 MB in 8 files": (400 * data.MB, 8),
    "400 MB in one file": (400 * data.MB, 1),
    "100 MB in 200 files": (100 * data.MB, 200),
    "20 MB in 4,000 files": (20 * data.MB, 4000),
}


def by_band_from_text(row):
    yield float(row[SPEED]) // 20 * 20, (float(row[LOAD]), 1)


def by_band(row):
    yield row[SPEED] // 20 * 20, (row[LOAD], 1)


def add(band, parts):
    return sum(load for load, _ in parts), sum(rows for _, rows in parts)


def mean(band, parts):
    load, rows = add(band, parts)
    return load / rows


def digest_of(means):
    rounded = {float(band): round(load, 6) for band, load in sorted(means.items())}
    return hashlib.sha256(repr(rounded).encode()).hexdigest()


def logs():
    with (
        checked_out("0.1.0") as old,
        served(__name__, old) as then,
        served(__name__, os.getcwd()) as now,
    ):
        for title, size in SIZES.items():
            folder = data.obd_logs(*size)
            runs = {
                "0.1.0": partial(then, f"text {folder}"),
                "all columns": partial(now, f"text {folder}"),
                "two typed": partial(now, f"typed {folder}"),
            }
            row = race(runs, dict.fromkeys(runs, 9))
            figures = [
                f"{label} {seconds:.2f} s ({row['0.1.0'] / seconds:.2f})"
                for label, seconds in row.items()
            ]
            yield title, ", ".join(figures)


def serve(source):
    sys.path.insert(0, source)
    import zmr

    assert zmr.__file__.startswith(source)
    with zmr.LocalCluster(2, 1) as cluster:
        for request in sys.stdin:
            form, _, folder = request.strip().partition(" ")
            began = time.perf_counter()
            if form == "typed":
                fn_map, rows = by_band, zmr.csv(folder, columns={SPEED: float, LOAD: float})
            else:
                fn_map, rows = by_band_from_text, zmr.csv(folder)
            result = zmr.run(fn_map, mean, rows, combine=add, cluster=cluster)
            seconds = time.perf_counter() - began
            print(json.dumps([seconds, digest_of(result)]), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
