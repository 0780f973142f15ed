"""Mean engine load by speed band, from OBD-II logs: engine_load.py [--batch] [PATH...]

For logs on the cars, give a path such as 'fleet://trips/*.csv'. With none, it makes a sample.
"""

import random
import sys
import tempfile
from pathlib import Path

import zmr

SPEED, LOAD = "VEHICLE_SPEED ()", "ENGINE_LOAD ()"
BAND = 20  # km/h


def by_band(row):
    if None not in row.values():
        yield int(row[SPEED] // BAND * BAND), (row[LOAD], 1)


def by_band_in_batch(rows):
    import numpy as np

    whole = [(row[SPEED], row[LOAD]) for row in rows if None not in row.values()]
    speeds, loads = np.array(whole).reshape(-1, 2).T
    bands = speeds // BAND * BAND
    for band in np.unique(bands):
        yield int(band), (float(loads[bands == band].sum()), int((bands == band).sum()))


def add(band, parts):
    """A mean can't be combined, but a sum and a count can."""
    return sum(load for load, _ in parts), sum(rows for _, rows in parts)


def mean(band, parts):
    load, rows = add(band, parts)
    return load / rows


def sample(folder):
    for trip in range(3):
        rng = random.Random(trip)
        speeds = [rng.triangular(0, 130, 40) for _ in range(2000)]
        rows = [f"{speed:.0f},{20 + speed / 3 + rng.gauss(0, 4):.1f}" for speed in speeds]
        Path(folder, f"trip{trip}.csv").write_text("\n".join([f"{SPEED},{LOAD}", *rows]))
    return folder


batch, paths = "--batch" in sys.argv, [path for path in sys.argv[1:] if path != "--batch"]
with tempfile.TemporaryDirectory() as folder:
    logs = zmr.csv(paths or sample(folder), columns={SPEED: float, LOAD: float})
    fn_map = by_band_in_batch if batch else by_band
    for band, load in zmr.run(fn_map, mean, logs, combine=add, batch=batch).items():
        print(f"{band:3} to {band + BAND:3} km/h  {load:6.2f} %")
