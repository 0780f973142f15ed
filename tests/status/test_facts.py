"""The status as JSON, on a terminal and as metrics."""

import json
import math
import re
import time
import urllib.request
from contextlib import suppress
from functools import partial
from urllib.error import HTTPError

import pytest
from prometheus_client.parser import text_string_to_metric_families

import zmr
from tests.conftest import share
from tests.jobs import total, until, words
from zmr.protocol import limits


def get(url, **headers):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, headers=headers)) as response:
        return response.read().decode()


def metrics(url):
    families = text_string_to_metric_families(get(f"{url}metrics"))
    samples = (sample for family in families for sample in family.samples)
    return {(each.name, *sorted(each.labels.values())): each.value for each in samples}


def test_the_page_is_read_only_and_for_this_machine(steady):
    assert "<title>zmr" in get(steady.page(), Host="localhost:8000")
    for host in ("cars.example", "127.0.0.1.cars.example", "localhost@cars.example"):
        with pytest.raises(HTTPError, match="403"):
            get(steady.page() + "status.json", Host=host)
    with pytest.raises(HTTPError, match="404"):
        get(steady.page() + "../web.py")


def test_records_and_errors_need_the_pages_secret(fleet):
    def fn_map(line):
        raise ValueError(f"can't read {line}")

    fleet.up(1, share(fleet, "car1", {"a.log": "52.52 N 13.40 E"}))
    lines = zmr.lines("fleet://trips")
    with fleet.connect() as cluster:
        jobs = [
            zmr.submit(fn_map, None, lines, cluster=cluster, name=str(options), **options)
            for options in ({"skip_bad_records": True}, {}, {"detach": True})
        ]
        for job in jobs:
            with suppress(zmr.TaskError):
                job.result()
    public = fleet.page(with_secret=False)
    env = {"ZMR_TOKEN": fleet.token("client")}
    link = fleet.start(
        "laptop", "zmr", "dashboard", "--port=0", env=env, stdout=-1
    ).stdout.readline()
    for job in jobs:
        for url in (fleet.page(), link.strip()):
            until(lambda: "52.52 N" in get(f"{url}status.json?job={job.id}"))  # noqa: B023
        for url in (public, f"{public}{'0' * 32}/", link[: -len("0" * 32 + "/\n")]):
            shown = get(f"{url}status.json?job={job.id}")
            assert (job.id in shown, "52.52 N" in shown) == (True, False)
    assert metrics(public)["zmr_job_failing", jobs[2].id] == 1
    assert fleet.page().removeprefix(public) not in fleet.log("broker")


def test_a_job_is_named_after_its_map_or_where_that_was_written(steady):
    with steady.connect() as cluster:
        nameless = lambda line: None  # noqa: E731
        jobs = [zmr.submit(fn, None, ["a"], cluster=cluster) for fn in (nameless, partial(words))]
        for job in jobs:
            job.result()
        names = {job.id: job.name for job in cluster.status().jobs}
    line = nameless.__code__.co_firstlineno
    assert [names[job.id] for job in jobs] == [f"lambda at test_facts.py:{line}", "words"]


def test_metrics_json_dashboard_and_cancel(fleet):
    with fleet.up(1).connect() as cluster:
        job = zmr.submit(lambda _: time.sleep(1000), None, range(5), cluster=cluster)
        until(lambda: [job["maps"]["running"] for job in fleet.status()["jobs"]] == [1])
        env = {"ZMR_TOKEN": fleet.token("client")}
        dashboard = fleet.start("laptop", "zmr", "dashboard", "--port=0", env=env, stdout=-1)
        for url in (fleet.page(), dashboard.stdout.readline().strip()):
            assert json.loads(get(f"{url}status.json"))["jobs"][0]["id"] == job.id
            found = metrics(url)
            assert found["zmr_workers", "busy"] == 1
            assert found["zmr_job_tasks", *sorted([job.id, "map", "running"])] == 1
        assert fleet.zmr("cancel", job.id).returncode == 0
        with pytest.raises(zmr.Cancelled):
            job.result()
    assert fleet.zmr("cancel", "nothing").returncode == 1


@pytest.mark.slow
def test_the_json_the_table_and_the_metrics_agree_on_a_detached_job(fleet):
    def fuel(line):
        zmr.count("litres", math.nan)
        zmr.count("range", -math.inf)
        yield line, 1 / int(line)

    fleet.broker()
    for car, line in {"ada": "1", "bob": "1", "cyd": "0"}.items():
        fleet.worker(car, share(fleet, car, {"a.log": line}), "--label=model=van")
    fleet.joined("ada", "bob", "cyd")
    fleet.stop("bob")
    with fleet.connect() as cluster:
        logs = zmr.lines("fleet://trips")
        job = zmr.submit(fuel, total, logs, cluster=cluster, detach=True, every=3600)
        until(lambda: job.so_far() and cluster.status().jobs[0].cars.failed)
        until(lambda: cluster.status().jobs[0].counters)

        facts = json.loads(fleet.zmr("status", "fuel", "--json").stdout)
        [shown] = facts["jobs"]
        assert shown["counters"] == {"litres": "NaN", "range": "-Infinity"}
        assert [part["state"] for part in shown["parts"]] == ["answered", "awaited", "failed"]
        assert [car["owes"] for car in facts["workers"]] == [[], [job.id], [job.id]]
        bob = facts["workers"][1]
        assert (bob["state"], bob["absence"], bob["route"]) == ("lost", "left", "direct")

        table = fleet.zmr("status").stdout
        software = " +".join(re.escape(bob[fact]) for fact in ("version", "python", "sandbox"))
        row = rf"bob +left .* ago +1 +trips +model=van +{software} +direct +fuel\n"
        assert re.search(row, table)
        assert re.search(rf"{job.id} +fuel +running .* 1/3 ", table)
        table = fleet.zmr("status", "fuel").stdout
        assert re.search(r"bob +awaited .* it is off\ncyd +failed .* ZeroDivisionError", table)
        assert re.search(r"Answers: .* _*▃+ now", table)
        assert "Counter litres: NaN" in table

        found = metrics(fleet.page())
        for state in ("answered", "awaited", "failed"):
            assert found["zmr_job_cars", *sorted([job.id, state])] == 1
        assert (found["zmr_worker_up", "bob"], found["zmr_worker_owed_jobs", "bob"]) == (0, 1)
        assert found["zmr_lost_workers", "left"] == 1
        assert math.isnan(found["zmr_job_counter", *sorted([job.id, "litres"])])

        # After a refresh, a car that has a part but is off owes an answer again.
        fleet.stop("ada")
        job.refresh()
        status = cluster.status("fuel")
        ada = status.jobs[0].parts[0]
        assert (status.jobs[0].cars.answered, status.workers[0].owes) == (0, [job.id])
        assert (ada.state, bool(ada.as_of)) == ("awaited", True)
    assert "knows no job 'feul'" in fleet.zmr("status", "feul").stderr


def test_a_job_is_found_by_any_name(steady):
    with steady.connect() as cluster:
        for name in ("latest", "a & b #2", "later"):
            zmr.run(lambda n: [(n, n)], None, [1], name=name, cluster=cluster)
    for name in ("latest", "a & b #2"):
        assert steady.zmr("status", name).stdout.startswith(f"{name} (")


@pytest.mark.slow
def test_recent_jobs_are_bounded_and_outlast_a_restart(fleet):
    with fleet.up(1).connect() as cluster:
        for _ in range(limits.RECENT_JOBS + 3):
            (job := zmr.submit(lambda n: [(n, n)], None, [1], cluster=cluster)).result()
    until(lambda: fleet.log("broker").count("job ended") == limits.RECENT_JOBS + 3)
    fleet.stop("broker")
    fleet.broker()
    assert len(fleet.status()["jobs"]) == limits.RECENT_JOBS
    latest = json.loads(get(f"{fleet.page()}status.json?job={job.id}"))["jobs"][0]
    assert (latest["id"], latest["state"], len(latest["timeline"])) == (job.id, "finished", 2)
