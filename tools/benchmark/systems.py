"""Each system, on two cores, with each job written as its own documentation advises.

Run as a module, this serves one of them: it reads a request a line, and answers with the seconds
that it took and a digest of the result.
"""

import hashlib
import json
import os
import sys
import time
from collections import defaultdict
from functools import partial
from itertools import groupby
from operator import add, itemgetter

from tools.benchmark import jobs

TWO_RECORDS = ["a b", "b c"]


def nothing(_):
    return None


class Loop:
    def run(self, job, files):
        groups = defaultdict(list)
        for path in files:
            fn = partial(job.fn_map, path) if job.named else job.fn_map
            with open(path) as file:
                for line in file:
                    for key, value in fn(line[:-1]):
                        groups[key].append(value)
        return {key: job.fn_reduce(key, groups[key]) for key in sorted(groups)}

    def close(self):
        pass


def _pool():
    from tools.benchmark.pool import Pool

    return Pool()


class Zmr:
    def __init__(self):
        import zmr

        self._zmr, self._cluster = zmr, zmr.LocalCluster(workers=2, slots=1)
        self._run = partial(zmr.run, cluster=self._cluster)
        self.close = self._cluster.close

    def run(self, job, files):
        return self._run(job.fn_map, job.fn_reduce, self._zmr.lines(files), combine=job.combine)

    def batched(self):
        lines = self._zmr.lines(jobs.JOBS["word count"].files())
        return self._run(jobs.words_in_batch, jobs.total, lines, combine=jobs.total, batch=True)

    def summed(self):
        lines = self._zmr.lines(jobs.JOBS["word count"].files())
        return self._run(jobs.words, self._zmr.agg.sum, lines)

    def tabled(self):
        lines = self._zmr.lines(jobs.JOBS["word count"].files())
        return self._run(jobs.words_as_table, self._zmr.agg.sum, lines, batch=True)

    def two_records(self):
        return self._run(lambda s: [(w, 1) for w in s.split()], lambda _, n: sum(n), TWO_RECORDS)

    def empty_tasks(self):
        return self._run(nothing, None, range(10_000), split_size=1)


class Spark:
    def __init__(self):
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
        from pyspark import SparkConf, SparkContext

        settings = {"spark.ui.enabled": "false", "spark.driver.memory": "4g"}
        settings |= {"spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
        self._context = SparkContext("local[2]", "bench", conf=SparkConf().setAll(settings.items()))
        self.close = self._context.stop

    def run(self, job, files):
        fn_map, fn_reduce = job.fn_map, job.fn_reduce
        if job.named:

            def postings(file):
                name = file[0].removeprefix("file:")
                return (pair for line in file[1].splitlines() for pair in fn_map(name, line))

            pairs = self._context.wholeTextFiles(",".join(files), 2).flatMap(postings)
            groups = pairs.groupByKey().map(lambda group: (group[0], fn_reduce(*group)))
            return dict(sorted(groups.collect(), key=itemgetter(0)))
        pairs = self._context.textFile(",".join(files)).flatMap(fn_map)
        if job.combine:
            return dict(sorted(pairs.reduceByKey(add).collect()))
        ordered = groupby(pairs.sortByKey().collect(), itemgetter(0))
        return {key: [value for _, value in group] for key, group in ordered}


class Dask:
    def __init__(self):
        import dask.bag
        from distributed import Client

        self._bag = dask.bag
        self._client = Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
        self.close = self._client.close

    def run(self, job, files):
        fn_map, first = job.fn_map, itemgetter(0)
        if job.named:
            lines = self._bag.read_text(files, include_path=True, files_per_partition=10)
            pairs = lines.map(lambda line: list(fn_map(line[1], line[0][:-1]))).flatten()
        else:
            lines = self._bag.read_text(files, blocksize="25MB")
            pairs = lines.map(lambda line: list(fn_map(line[:-1]))).flatten()
        if job.combine:
            return dict(sorted(pairs.foldby(first, lambda n, pair: n + pair[1], 0, add, 0)))
        pairs = pairs.distinct() if job.named else pairs
        groups = pairs.foldby(first, lambda vs, pair: (*vs, pair[1]), (), add, ())
        return {key: job.fn_reduce(key, list(vs)) for key, vs in sorted(groups, key=first)}

    def two_records(self):
        pairs = (
            self._bag.from_sequence(TWO_RECORDS)
            .map(lambda s: [(w, 1) for w in s.split()])
            .flatten()
        )
        return dict(sorted(pairs.foldby(itemgetter(0), lambda n, pair: n + pair[1], 0, add, 0)))

    def empty_tasks(self):
        self._client.gather(self._client.map(nothing, range(10_000), pure=False))
        return {}


SYSTEMS = {"zmr": Zmr, "pool": _pool, "loop": Loop, "PySpark": Spark, "Dask": Dask}


def serve(name):
    answers, sys.stdout = os.fdopen(os.dup(1), "w", 1), sys.stderr
    os.dup2(2, 1)
    system = SYSTEMS[name]()
    for request in map(str.strip, sys.stdin):
        if job := jobs.ALL.get(request):
            action = partial(system.run, job, job.files())
        else:
            action = getattr(system, request)
        began = time.perf_counter()
        result = action()
        seconds = time.perf_counter() - began
        if request == jobs.TUPLE_SORT:
            result = list(result.items())  # JSON has no such keys.
        digest = hashlib.sha256(json.dumps(result).encode()).hexdigest()
        del result
        print(json.dumps([seconds, digest]), file=answers)
    system.close()


if __name__ == "__main__":
    serve(sys.argv[1])
