"""Engine load by speed band, from OBD-II logs in CSV or Parquet: engine_load.py [PATH...]

For logs on the cars, give a path such as 'fleet://trips/*.csv'. With none, it makes a sample.
It needs the extra `tables`.
"""

import random
import sys
import tempfile
from pathlib import Path

import zmr
from zmr import agg

SPEED, LOAD = "VEHICLE_SPEED ()", "ENGINE_LOAD ()"
BAND = 20  # km/h


def by_band(table):
    return table.select(band=table[SPEED] // BAND * BAND, load=LOAD).drop_nulls()


def sample(folder):
    for trip in range(3):
        rng = random.Random(trip)
        speeds = [rng.triangular(0, 130, 40) for _ in range(2000)]
        rows = [f"{speed:.0f},{20 + speed / 3 + rng.gauss(0, 4):.1f}" for speed in speeds]
        Path(folder, f"trip{trip}.csv").write_text("\n".join([f"{SPEED},{LOAD}", *rows]))
    return folder


with tempfile.TemporaryDirectory() as folder:
    logs = zmr.tables(sys.argv[1:] or sample(folder), columns={SPEED: float, LOAD: float})
    loads = zmr.run(by_band, {"mean": agg.mean, "p95": agg.quantile(0.95)}, logs)

print("km/h        mean %   95th percentile")
for band, load in loads.items():
    print(f"{band:3.0f} to {band + BAND:3.0f}  {load['mean']:6.2f}   {load['p95']:6.2f}")
