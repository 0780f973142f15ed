import json
import signal
import time
import urllib.request
from urllib.error import HTTPError

import pytest
from prometheus_client.parser import text_string_to_metric_families

import zmr
from tests.jobs import total, until
from tools.testbed import browser
from zmr.protocol import limits

needs_chromium = pytest.mark.skipif(not browser.CHROMIUM, reason="Chromium isn't installed")
HOSTILE = "<img src=x onerror=alert(1)>[red]\x1b[2J"
AS_TEXT = "<img src=x onerror=alert(1)>[red]\\x1b[2J"


def get(url, **headers):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, headers=headers)) as response:
        return response.read().decode()


def held_back(gate):
    """A job whose maps wait until this file exists."""
    return lambda n: (until(gate.exists) and zmr.count("seen")) or [(n % 2, 1)]


@pytest.mark.slow
@needs_chromium
def test_watch_a_job_lose_a_worker_and_finish(fleet, tmp_path):
    fleet.up(3, "--no-sandbox")
    with fleet.connect() as cluster, browser.opened(fleet.page()) as page:
        page.wait_for_selector("text=No jobs yet")
        job = zmr.submit(held_back(tmp_path / "gate"), total, range(12), cluster=cluster)
        page.wait_for_selector("text=More cars would help")
        task = page.wait_for_selector(".car:has-text('car2') >> text=/running map/").inner_text()
        fleet.signal("car2", signal.SIGKILL)
        page.wait_for_selector(
            f"#failed tr:has-text('car2'):has-text('{task[8:]}'):has-text('of job {job.id}')"
        )
        (tmp_path / "gate").touch()
        page.wait_for_selector("#job .state.finished")
        assert job.result() == {0: 6, 1: 6}
        assert page.locator(".lane i.failed").count() >= 1
        assert page.locator(".lane i.retry").count() >= 1
        assert "seen\n12" in page.inner_text("#job")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


@needs_chromium
def test_markup_and_escapes_show_as_text(fleet, tmp_path):
    fleet.up(1, "--name", HOSTILE)
    (path := tmp_path / HOSTILE).write_text(f"{HOSTILE}\n")

    def fail(line):
        zmr.count(line)
        raise ValueError(line)

    with fleet.connect() as cluster:
        skipping = zmr.submit(fail, None, zmr.lines(path), cluster=cluster, skip_bad_records=True)
        skipping.result()
        with pytest.raises(zmr.TaskError) as caught:
            zmr.run(fail, None, zmr.lines(path), cluster=cluster)
    assert str(caught.value).count(AS_TEXT) >= 4
    table = fleet.zmr("status").stdout
    assert table.count(AS_TEXT) == 3
    assert "\x1b" not in table + str(caught.value) + fleet.log("broker")
    with browser.opened(fleet.page()) as page:
        assert page.wait_for_selector("#job pre").inner_text().count(AS_TEXT) == 4
        assert AS_TEXT in page.inner_text("#workers")
        page.click(f"a[href='#{skipping.id}']")
        assert page.wait_for_selector("#job table").inner_text().count(AS_TEXT) == 3
        assert page.locator("img").count() == 0


def test_the_page_is_read_only_and_for_this_machine(steady):
    assert "<title>zmr" in get(steady.page(), Host="localhost:8000")
    for host in ("cars.example", "127.0.0.1.cars.example", "localhost@cars.example"):
        with pytest.raises(HTTPError, match="403"):
            get(steady.page() + "status.json", Host=host)
    with pytest.raises(HTTPError, match="404"):
        get(steady.page() + "../web.py")


def test_metrics_json_dashboard_and_cancel(fleet):
    with fleet.up(1).connect() as cluster:
        job = zmr.submit(lambda _: time.sleep(1000), None, range(5), cluster=cluster)
        until(lambda: [job["maps"]["running"] for job in fleet.status()["jobs"]] == [1])
        env = {"ZMR_TOKEN": fleet.token("client")}
        dashboard = fleet.start("laptop", "zmr", "dashboard", "--port=0", env=env, stdout=-1)
        for url in (fleet.page(), dashboard.stdout.readline().strip()):
            assert json.loads(get(f"{url}status.json"))["jobs"][0]["id"] == job.id
            families = text_string_to_metric_families(get(f"{url}metrics"))
            found = {
                (s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples
            }
            assert found["zmr_workers", "busy"] == 1
            assert found["zmr_job_tasks", *sorted([job.id, "map", "running"])] == 1
        assert fleet.zmr("cancel", job.id).returncode == 0
        with pytest.raises(zmr.Cancelled):
            job.result()
    assert fleet.zmr("cancel", "nothing").returncode == 1


@pytest.mark.slow
def test_recent_jobs_are_bounded_and_outlast_a_restart(fleet):
    with fleet.up(1).connect() as cluster:
        for _ in range(limits.RECENT_JOBS + 3):
            (job := zmr.submit(lambda n: [(n, n)], None, [1], cluster=cluster)).result()
    until(lambda: fleet.log("broker").count("job ended") == limits.RECENT_JOBS + 3)
    fleet.processes["broker"].terminate()
    fleet.processes["broker"].wait()
    fleet.broker()
    assert len(fleet.status()["jobs"]) == limits.RECENT_JOBS
    latest = json.loads(get(f"{fleet.page()}status.json?job=latest"))["jobs"][0]
    assert (latest["id"], latest["state"], len(latest["timeline"])) == (job.id, "finished", 2)
