"""A real Dask cluster, in a network namespace of its own."""

import pytest

from tests.conftest import ROOT
from tests.test_examples import expected
from tools.testbed import network

DASK = """
    import contextlib, logging.handlers, os, runpy, sys, time
    import distributed, pytest, zmr, zmr.client.default

    def main(client, examples, books):
        zmr.client.default.cluster = lambda: client
        for example in ("word_count", "grep", "sort", "inverted_index"):
            sys.argv[1:] = ["mo[nr]"] * (example == "grep") + [books]
            with open(example, "w") as out, contextlib.redirect_stdout(out):
                runpy.run_path(f"{examples}/{example}.py")

        result = zmr.run(lambda n: zmr.count("n") or [(n % 2, n)], None, iter(range(99)))
        assert (result[1], result.counters) == (list(range(1, 99, 2)), {"n": 99})
        assert zmr.run(lambda n: None, None, []) == {}
        with pytest.raises(zmr.TaskError, match="(?s)ZeroDivisionError.*item 3"):
            zmr.run(lambda n: [(n, 1 / (n - 3))], None, range(9))
        total = lambda key, values: sum(values)
        tens = zmr.stage(lambda n: [(n % 10, n)], total, range(100), per_car=True)
        halves = zmr.stage(lambda key, n: zmr.count("tens") or [(key % 2, n)], total, tens)
        result = zmr.run(lambda key, n: [(n, key)], None, halves)
        assert (result, result.counters) == ({2450: [0], 2500: [1]}, {"tens": 10})
        with pytest.raises(zmr.TaskError, match="key 0 of the stage before"):
            zmr.run(lambda key, n: [(n, 1 / key)], None, halves)
        with open("log", "w") as log:
            log.write("1\\n{\\n2\\n{\\n")
        with pytest.raises(zmr.InputError, match="log, line 2"):
            zmr.run(lambda n: time.sleep(n == 1), None, zmr.jsonl("log"), split_size=4)
        with pytest.raises(ValueError, match="can't honour skip_bad_records=, files="):
            zmr.run(lambda n: None, None, [1], skip_bad_records=True, files=["x"])
        with open("trip.csv", "w") as log:
            log.write("gear,speed\\n" + "1,10\\n1,30\\n" * 5000)
        tables = zmr.tables("trip.csv", {"gear": int, "speed": float})
        assert zmr.run(lambda table: table, zmr.agg.mean, tables, split_size=9000) == {1: 20}
        with open("large.bin", "wb") as file:
            file.truncate(100_000_000)
        size = lambda path: [(path.name, path.stat().st_size)]
        assert zmr.run(size, None, zmr.paths("large.bin")) == {"large.bin": [100_000_000]}

        import config
        heard = logging.handlers.BufferingHandler(1000)
        logging.basicConfig(level=logging.INFO, handlers=[heard])
        def clock(stamp):
            logging.getLogger("trips").info("at %d", stamp)
            yield time.strftime("%H", time.localtime(stamp)), config.LIMIT
        jobs = []
        for os.environ["TZ"], config.LIMIT in [("Asia/Tokyo", 1), ("America/Lima", 2)]:
            jobs.append(zmr.submit(clock, None, [0, 0]))
        assert [job.result() for job in jobs] == [{"09": [1, 1]}, {"19": [2, 2]}]
        assert [r.getMessage() for r in heard.buffer if r.name == "trips"] == ["at 0"] * 4
        seen = []
        with pytest.raises(zmr.TaskError, match="'seen'"):
            zmr.run(lambda n: seen.append(n) or [(n, len(seen))], None, range(9))

        job = zmr.submit(lambda n: time.sleep(0.2), None, range(1000), split_size=1)
        job.cancel()
        with pytest.raises(zmr.Cancelled):
            job.result()
        assert os.listdir("home/scratch") == []

    if __name__ == "__main__":
        options = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": None}
        with distributed.Client(threads_per_worker=2, **options) as client:
            main(client, *sys.argv[1:])
"""


@pytest.mark.slow
def test_the_examples_give_the_same_results_on_dask(script, books):
    if reason := network.unavailable():
        pytest.skip(reason)
    alone = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    (script.folder / "config.py").write_text("LIMIT = 0")
    script(DASK, ROOT / "examples", books, before=alone)
    for example in ("word_count", "grep", "sort", "inverted_index"):
        assert (script.folder / example).read_text().split("\n")[:-1] == expected(example, books)
