"""Jobs that follow one another, or run side by side, on a fleet with its sandbox."""

import tempfile
import time
from statistics import median

import numpy as np
import pandas as pd

import zmr
from tools.testbed.fleet import Fleet

POINTS = [np.random.default_rng(part).normal(size=(2000, 2)) for part in range(4)]
ROUNDS = 20
TOGETHER = 12


def _nearest_to(centres):
    def nearest(points):
        table = pd.DataFrame(points)
        table["centre"] = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
        for centre, its_own in table.groupby("centre"):
            yield int(centre), np.append(its_own[[0, 1]].sum(), len(its_own))

    return nearest


def _in_a_loop(fn_map):
    groups = {}
    for points in POINTS:
        for centre, sums in fn_map(points):
            groups[centre] = groups.get(centre, 0) + sums
    return dict(sorted(groups.items()))


def _k_means(cluster):
    """Each round's time, less that of the same work in a loop on both cores."""
    centres = POINTS[0][:5]
    for _ in range(ROUNDS):
        began = time.perf_counter()
        sums = zmr.run(_nearest_to(centres), zmr.agg.sum, POINTS, cluster=cluster)
        ended = time.perf_counter()
        expected = _in_a_loop(_nearest_to(centres))
        yield (ended - began) - (time.perf_counter() - ended) / 2
        assert np.allclose(list(sums.values()), list(expected.values()))
        centres = np.array([each[:2] / each[2] for each in sums.values()])


def _together_over_in_a_row(fn_map, items, cluster):
    def job():
        return zmr.submit(fn_map, zmr.agg.sum, items, cluster=cluster)

    ratios = []
    for _ in range(9):
        began = time.perf_counter()
        in_a_row = [job().result().keys() for _ in range(TOGETHER)]
        middle = time.perf_counter()
        together = [each.result().keys() for each in [job() for _ in range(TOGETHER)]]
        ratios.append((time.perf_counter() - middle) / (middle - began))
        assert together == in_a_row
    return f"{median(ratios):.2f}"


def rounds():
    with tempfile.TemporaryDirectory() as folder, Fleet(folder) as fleet:
        fleet.up(2)
        _in_a_loop(_nearest_to(POINTS[0][:5]))
        with fleet.connect() as cluster:
            zmr.run(lambda n: [(n, n)], None, range(8), cluster=cluster)
            cold, *warm = _k_means(cluster)
            yield "k-means: a cold round's overhead", f"{1000 * cold:.0f} ms"
            shares = f"median {median(warm) / cold:.3f}, at most {max(warm) / cold:.3f}"
            yield "k-means: a later round's, over that", shares
            jobs = {
                "with pandas": (_nearest_to(POINTS[0][:5]), POINTS),
                "plain": (lambda n: [(n % 3, n)], range(32)),
            }
            for title, job in jobs.items():
                yield (
                    f"twelve jobs together / in a row, {title}",
                    _together_over_in_a_row(*job, cluster),
                )
