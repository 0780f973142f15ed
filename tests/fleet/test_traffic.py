"""What goes on the air, and who gets the slots."""

import time

import zmr
from tests.conftest import share
from tests.jobs import until


def test_each_car_combines_before_the_shuffle(fleet):
    fleet.broker()
    for car in ("car1", "car2"):
        fleet.worker(car, share(fleet, car, {"a.log": "".join(f"{n}\n" for n in range(2000)) * 16}))
    fleet.joined("car1", "car2")
    fn_map, total = lambda line: [(line, 1)], lambda _, counts: sum(counts)
    with fleet.connect() as cluster:
        few, many = (
            zmr.run(
                fn_map,
                total,
                zmr.lines("fleet://trips"),
                combine=total,
                cluster=cluster,
                split_size=size,
            )
            for size in (40_000, 10_000)
        )
    assert few == many == {str(n): 32 for n in range(2000)}
    assert many.stats.maps > 3 * few.stats.maps
    assert many.stats.bytes_shuffled == few.stats.bytes_shuffled


def test_a_small_job_does_not_wait_behind_a_large_one(steady):
    with steady.connect() as cluster:
        large = zmr.submit(
            lambda _: time.sleep(0.1), None, range(10_000), split_size=1, cluster=cluster
        )
        until(lambda: large._run.status.maps.done > 2)
        assert len(zmr.run(lambda n: [(n, n)], None, range(4), cluster=cluster)) == 4
        assert large._run.status.maps.done < 1000
        large.cancel()
