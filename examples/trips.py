"""The thirstiest trips of a fleet: cut and joined on each car, and ranked over all of them.

Each car shares two kinds of CSV log, whose first column is a time in seconds:

    speed/*.csv    time, km_per_hour
    fuel/*.csv     time, litres        what was burned since the row before

The readings never leave a car. Only its own ten thirstiest trips do.

    python examples/trips.py 'fleet://speed/*.csv' 'fleet://fuel/*.csv'

With plain paths in place of those, all the files count as one car's.
"""

import sys
from bisect import bisect_right
from itertools import pairwise

import zmr
from zmr import agg

PAUSE = 300  # seconds without moving, after which the next movement begins another trip
SHORTEST = 1.0  # km
RANKED = 10


def by_car(name, row):
    """The rows of both kinds of log meet under the name of their car."""
    car = name.partition("/")[0] if ON_A_FLEET else "here"
    kind = "km_per_hour" if "km_per_hour" in row else "litres"
    if row[kind]:
        yield car, (float(row["time"]), kind, float(row[kind]))


def cut_trips(car, readings):
    """Gives (start, km, litres) for each trip."""
    moving = sorted((time, speed) for time, kind, speed in readings if kind != "litres" and speed)
    trips = [{"start": time, "end": time, "km": 0.0, "litres": 0.0} for time, _ in moving[:1]]
    for (before, _), (time, speed) in pairwise(moving):
        if time - before > PAUSE:
            trips.append({"start": time, "end": time, "km": 0.0, "litres": 0.0})
        else:
            trips[-1]["end"] = time
            trips[-1]["km"] += speed * (time - before) / 3600

    starts = [trip["start"] for trip in trips]
    for time, litres in sorted((time, n) for time, kind, n in readings if kind == "litres"):
        latest = bisect_right(starts, time) - 1
        if latest >= 0 and time <= trips[latest]["end"]:
            trips[latest]["litres"] += litres
    return [(trip["start"], trip["km"], trip["litres"]) for trip in trips]


def thirst(car, trips):
    for start, km, litres in trips:
        if km >= SHORTEST:
            yield "thirstiest", (100 * litres / km, car, start, km)


paths = sys.argv[1:] or ["fleet://speed/*.csv", "fleet://fuel/*.csv"]
ON_A_FLEET = paths[0].startswith("fleet://")

trips = zmr.stage(by_car, cut_trips, zmr.csv(paths), per_car=True)
for rate, car, start, km in zmr.run(thirst, agg.top(RANKED), trips).get("thirstiest", []):
    print(f"{rate:.1f} l/100 km\t{car}\tfrom {start:.0f} s\t{km:.1f} km")
