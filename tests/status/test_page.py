"""The status page in a real Chromium, used as an operator would."""

import math
import re
import shlex
import signal
import sqlite3
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

import zmr
from tests.conftest import share
from tests.jobs import total, until, words
from tools.testbed import crowd

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

HOSTILE = "<img src=x onerror=alert(1)>[red]\x1b[2J"
AS_TEXT = "<img src=x onerror=alert(1)>[red]\\x1b[2J"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}
ENDLESS = """
    import time, zmr
    zmr.run(lambda n: time.sleep(0.2), None, range(10_000), split_size=1, name="endless")
"""


def held_back(gate):
    """A job whose maps wait until this file exists."""
    return lambda n: (until(gate.exists) and zmr.count("seen")) or [(n % 2, 1)]


def car_row(page, name, within="#cars"):
    return page.locator(f"{within} tr", has=page.locator(f"td:first-child :text-is('{name}')"))


def start_broker_again(fleet, page):
    """At the same address, so that the open page finds it by itself."""
    fleet.broker("--web", re.search(r":(\d+)/", page.url)[1])


def stored(fleet, table):
    with closing(sqlite3.connect(fleet.folder / "broker/home/broker/state.sqlite")) as database:
        return str(database.execute(f"SELECT facts FROM {table}").fetchall())


def after_updates(page, count):
    for _ in range(count):
        page.wait_for_event("requestfinished")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_counter_that_is_no_number_is_shown_even_after_a_restart(fleet, visit):
    def fuel(n):
        zmr.count("litres", math.nan)
        zmr.count("range", math.inf)

    with fleet.up(1).connect() as cluster:
        zmr.run(fuel, None, [1], cluster=cluster)
    page = visit(fleet.page())
    counters = re.compile(r"litres\s*NaN\s*range\s*Infinity")
    expect(page.locator("#job")).to_contain_text(counters)
    fleet.stop("broker")
    start_broker_again(fleet, page)
    fleet.status()
    page.reload()
    expect(page.locator("#job")).to_contain_text(counters)


def test_a_value_that_cannot_be_drawn_spoils_only_its_own_part(steady, visit):
    def spoil(route):
        status = route.fetch().json()
        status["jobs"][0]["started"] = "no time at all"
        route.fulfill(json=status)

    with steady.connect() as cluster:
        zmr.run(words, total, ["a"], cluster=cluster)
    page = visit(steady.page(), errors_expected=True)
    page.route("**/status.json*", spoil)
    expect(page.locator("#job")).to_contain_text("Can't show its figures")
    expect(page.locator("#job")).to_contain_text("Attempts")
    expect(car_row(page, "car1")).to_be_visible()
    page.unroute_all(behavior="wait")


def test_the_two_commands_on_an_empty_page_add_a_car(fleet, visit):
    fleet.broker()
    fleet.status()
    page = visit(fleet.page())
    expect(page.locator("#cars pre")).to_have_count(2)
    ask, join = page.locator("#cars pre").all_inner_texts()
    token = fleet.call("broker", *shlex.split(ask)).stdout.strip()
    assert token not in page.content()
    join = join.replace("TOKEN", token).replace("DIR", str(fleet.folder / "client"))
    fleet.start("ada", *shlex.split(join), "--bind=127.0.0.1", "--port=0")
    expect(page.locator("#summary")).to_contain_text("1 of 1 car on")


def test_a_car_that_is_away_says_how_and_when_it_went_even_after_a_restart(fleet, visit, tmp_path):
    fleet.up(1, "--no-sandbox")
    page = visit(fleet.page())
    with fleet.connect() as cluster:
        job = zmr.submit(held_back(tmp_path / "gate"), total, [1], cluster=cluster)
        expect(car_row(page, "car1")).to_contain_text("running map 0")
        fleet.signal("car1", signal.SIGKILL)
        expect(car_row(page, "car1")).to_contain_text("held")
        job.cancel()
        for name in ("car2", "car3"):
            fleet.worker(name)
            expect(car_row(page, name)).to_contain_text("idle")
        fleet.signal("car3", signal.SIGKILL)
        began = time.time()
        fleet.stop("car2")
        car2 = until(lambda: [car for car in cluster.status().workers if car.absence == "left"])[0]
        assert car2.heard <= time.time() - began + 0.1

    def check():
        expect(car_row(page, "car1")).to_contain_text(re.compile(r"failed[\d.]+ s ago.*direct"))
        expect(car_row(page, "car1")).to_contain_text(f"held map 0 of job {job.id}")
        expect(car_row(page, "car2")).to_contain_text(re.compile(r"left[\d.]+ s ago"))
        expect(car_row(page, "car3")).to_contain_text(re.compile(r"off[\d.]+ s ago"))
        expect(page.locator("#notices")).to_contain_text("car1 failed")
        expect(page.locator("#notices")).not_to_contain_text(re.compile("car2|car3|cars"))
        return page.locator("#cars time").evaluate_all("all => all.map(each => each.dateTime)")

    before = check()
    fleet.restart_broker()
    fleet.status()
    page.goto(fleet.page())
    assert check() == before


def test_focus_a_selection_a_click_and_a_search_outlast_updates(fleet, visit):
    fleet.up(1).script(ENDLESS)
    page = visit(fleet.page())
    link = page.locator("#jobs a").element_handle()
    while not link.evaluate("link => link === document.activeElement"):
        page.keyboard.press("Tab")
    with fleet.connect() as cluster:
        zmr.run(words, total, ["a"], cluster=cluster)
    expect(page.locator("#jobs tbody tr")).to_have_count(2)
    assert link.evaluate("link => link === document.activeElement")

    selected = lambda: page.evaluate("getSelection().toString()")  # noqa: E731
    page.locator("#job .phases p").first.select_text()
    first = selected()
    page.wait_for_function("first => getSelection().toString() !== first", arg=first)
    assert re.fullmatch(r"Map \d+ of [\d,]+", selected().strip())

    page.get_by_label("Find a car").press_sequentially("ca")
    after_updates(page, 2)
    page.keyboard.type("r1")
    expect(page.get_by_label("Find a car")).to_have_value("car1")

    link.hover()
    page.mouse.down()
    after_updates(page, 2)
    page.mouse.up()
    expect(page.get_by_text("Live view")).to_be_visible()


def test_the_advice_is_true(fleet, visit):
    fleet.up(2)
    page = visit(fleet.page())
    clients = [fleet.script(ENDLESS), fleet.script(ENDLESS)]
    expect(page.locator("#jobs tr", has_text="More cars would help")).to_have_count(2)
    for _ in range(5):
        after_updates(page, 1)
        assert "network" not in page.inner_text("main")
    clients[0].kill()
    row = page.locator("#jobs tr", has_text="doesn't answer")
    expect(row).to_contain_text(re.compile(r"Its client, \S+, doesn't answer. It gives up in \d+"))
    assert "network" not in row.inner_text()


def test_a_job_that_waits_for_a_car_counts_cars_and_says_when_it_gives_up(fleet, visit):
    fleet.broker()
    for car in ("ada", "bob"):
        fleet.worker(car, share(fleet, car, {"a.log": "one"}))
    fleet.joined("ada", "bob")
    fleet.stop("bob")
    page = visit(fleet.page())
    with fleet.connect() as cluster:
        job = zmr.submit(words, total, zmr.lines("fleet://trips"), cluster=cluster, wait=3000)
        card = page.locator("#job")
        expect(card).to_contain_text("Cars answered 1 of 2")
        expect(card).to_contain_text(re.compile(r"Waiting for bob. It gives up in (49|50) min"))
        assert "Left in" not in card.inner_text()
        [bar] = card.locator(".bar").all()
        share_done = bar.locator(".answered").bounding_box()["width"] / bar.bounding_box()["width"]
        assert share_done == pytest.approx(0.5, abs=0.01)
        expect(car_row(page, "bob")).to_contain_text("words")
        until(lambda: job._run._standing().line().startswith("cars 1/2  map 1/1+  reduce 0/"))


def test_a_link_to_a_job_that_is_gone_says_so_and_each_job_has_a_way_back(steady, visit):
    with steady.connect() as cluster:
        for name in ("earlier", "later"):
            zmr.run(words, total, ["a"], cluster=cluster, name=name)
    page = visit(steady.page() + "#0123456789")
    expect(page.locator("#job")).to_contain_text("There is no job 0123456789")
    page.get_by_text("Live view").click()
    page.locator("#jobs").get_by_role("link", name="earlier").press("Enter")
    expect(page.locator("#job h2")).to_contain_text("earlier")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#job h2")).to_contain_text("later")


def test_skipped_records_are_in_order_and_counters_keep_their_digits(steady, visit):
    def odd(n):
        time.sleep(0.3 if n == 1 else 0)  # So the first to be skipped isn't the first to end.
        yield n, 1 / (1 - n % 2)
        if n == 0:
            zmr.count("litres", 0.0037)
            zmr.count("metres", 1234567.891)

    with steady.connect() as cluster:
        job = zmr.submit(odd, None, range(50), cluster=cluster, skip_bad_records=True, split_size=5)
        job.result()
    page = visit(f"{steady.page()}#{job.id}")
    wheres = page.locator(".skipped td:first-child")
    expect(wheres).to_have_text([f"item {n}" for n in range(1, 40, 2)])
    expect(page.locator(".skipped")).to_contain_text(re.compile("25 skipped.*5 more aren't shown"))
    expect(page.locator("#job")).to_contain_text(re.compile(r"litres0\.0037metres1,234,567\.891"))


def test_after_a_restart_the_axis_is_true_and_a_job_without_its_client_is_listed(fleet, visit):
    fleet.up(1)
    doomed = fleet.script(ENDLESS)
    page = visit(fleet.page())
    with fleet.connect() as cluster:
        job = zmr.submit(
            lambda n: time.sleep(0.2), None, range(9999), split_size=1, cluster=cluster
        )
        until(lambda: [each.seconds > 4 for each in cluster.status().jobs] == [True, True])
        until(lambda: "endless" in stored(fleet, "history"))
        fleet.signal("broker", signal.SIGKILL)
        fleet.processes["broker"].wait()
        doomed.kill()
        start_broker_again(fleet, page)
        endless = page.locator("#jobs tr", has_text="endless")
        expect(endless).to_contain_text("waits for this job's client")

        page.locator(f"#jobs a[href='#{job.id}']").click()
        expect(page.locator("#job")).to_contain_text("This broker took the job over")
        first, _, last = [float(t[:-2]) for t in page.locator(".axis small").all_inner_texts()]
        [shown] = [each for each in cluster.status().jobs if each.id == job.id]
        assert 3 < first <= last <= shown.seconds + 0.5

        page.get_by_text("Live view").click()
        expect(endless).to_contain_text(re.compile("cancelled.*its client hasn't come back"))


def test_what_matters_comes_first_and_fits_a_phone(fleet, visit):
    crowd.mostly_off(fleet, on=1, off=30, jobs=1)
    with fleet.connect() as cluster:
        for _ in range(49):
            zmr.run(words, total, ["a"], cluster=cluster)
        options = {"cluster": cluster, "skip_bad_records": True, "name": "w" * 100}
        skipping = zmr.submit(lambda text: int(text), None, ["x" * 2000], **options)
        skipping.result()
        zmr.submit(lambda n: time.sleep(1000), None, [1], cluster=cluster, name="at work")
        page = visit(fleet.page(), **PHONE)
        running = page.locator("#jobs tbody tr").first
        expect(running).to_contain_text("at work")
        expect(running).to_be_in_viewport(ratio=1)
        expect(page.locator("#job h2")).to_be_in_viewport()
        expect(page.locator("#cars tbody tr").first).to_contain_text("busy")
        assert fits(page)
        page.get_by_role("button", name="Show all 52 jobs").tap()
        page.locator(f"#jobs a[href='#{skipping.id}']").tap()
        expect(page.locator(".skipped")).to_contain_text("xxxx")
        assert fits(page)


def test_the_page_says_who_does_not_answer_and_how_old_its_figures_are(fleet, visit):
    fleet.up(1).standby()
    page = visit(fleet.page(), viewport={"width": 800, "height": 200})
    expect(page.locator("#summary")).to_contain_text("standby ready")
    fleet.stop("standby")
    absent = r"The standby \S+ doesn't answer. It was last seen [\d.]+ s ago"
    expect(page.locator("#notices")).to_contain_text(re.compile(absent))

    fleet.standby()
    expect(page.locator("#summary")).to_contain_text("standby ready")
    page.locator("#cars").scroll_into_view_if_needed()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        expect(page.locator("#trouble")).to_be_hidden()
        fleet.signal("broker", number)
        silent = r"The broker at 127.0.0.1:\d+ doesn't answer. These figures are \d+ s old"
        expect(page.locator("#trouble")).to_contain_text(re.compile(silent))
        expect(page.locator("#trouble")).to_be_in_viewport(ratio=1)
        if number == signal.SIGSTOP:
            fleet.signal("broker", signal.SIGCONT)

    page.goto(fleet.page("standby"))
    expect(page.locator("#notices")).to_have_text(re.compile(r"^The first broker doesn't answer"))
    expect(page.locator(".notice")).to_have_count(1)


def test_a_failed_job_has_its_start_its_traceback_and_its_tasks_by_touch_and_key(steady, visit):
    fail = lambda n: 1 / n  # noqa: E731
    with steady.connect() as cluster:
        job = zmr.submit(fail, None, [0], cluster=cluster)
        with pytest.raises(zmr.TaskError):
            job.result()
    page = visit(f"{steady.page()}#{job.id}", locale="en-US", **PHONE)
    line = fail.__code__.co_firstlineno
    expect(page.locator("#job h2")).to_contain_text(f"lambda at test_page.py:{line}")
    expect(page.locator("#job pre")).to_contain_text(f'test_page.py", line {line}')
    expect(page.locator("#job dl")).to_contain_text(re.compile(r"Started\w+ \d+, \d{4}, \d+:\d\d"))
    page.locator(".lane i").first.tap()
    expect(page.locator(".caption")).to_contain_text(re.compile(r"map 0 on car\d: failed"))
    page.get_by_role("button", name="List 2 attempts").press("Enter")
    expect(page.locator(".attempts td:first-child")).to_have_text(["map 0", "map 0"])


def test_watch_a_job_lose_a_worker_and_finish(fleet, visit, tmp_path):
    fleet.up(3, "--no-sandbox")
    page = visit(fleet.page())
    expect(page.locator("#jobs")).to_contain_text("No jobs yet")
    with fleet.connect() as cluster:
        job = zmr.submit(held_back(tmp_path / "gate"), total, range(12), cluster=cluster)
        expect(car_row(page, "car2")).to_contain_text("running map")
        fleet.signal("car2", signal.SIGKILL)
        expect(car_row(page, "car2")).to_contain_text(f"of job {job.id}")
        (tmp_path / "gate").touch()
        expect(page.locator("#job h2")).to_contain_text("finished")
        assert job.result() == {0: 6, 1: 6}
    assert page.locator(".lane i.failed").count() >= 1
    assert page.locator(".lane i.retry").count() >= 1
    assert "seen\n12" in page.inner_text("#job")


def test_follow_a_detached_job_from_no_cars_to_all_across_a_restart(fleet, visit):
    fleet.broker()
    shares = {car: share(fleet, car, {"a.log": car}) for car in ("ada", "bob", "cyd")}
    for car, option in shares.items():
        fleet.worker(car, option)
        fleet.joined(car)
        fleet.stop(car)
    with fleet.connect() as cluster:
        job = zmr.submit(words, total, zmr.lines("fleet://trips"), cluster=cluster, detach=True)
    page = visit(f"{fleet.page()}#{job.id}")
    card = page.locator("#job")

    def come_by(car, *, answered):
        expect(car_row(page, car, "#parts")).to_contain_text(re.compile("awaited.*it is off"))
        fleet.worker(car, shares[car])
        expect(card).to_contain_text(f"Cars answered {answered} of 3")
        expect(car_row(page, car, "#parts")).to_contain_text(re.compile(r"answered[\d.]+ s ago"))
        assert page.locator(".curve .line").get_attribute("d").count("V") == answered

    expect(card).to_contain_text("Cars answered 0 of 3")
    come_by("ada", answered=1)
    fleet.stop("ada")
    as_of = car_row(page, "ada", "#parts").locator("time").first.get_attribute("datetime")
    fleet.signal("broker", signal.SIGKILL)
    expect(page.locator("#trouble")).to_be_visible()
    start_broker_again(fleet, page)
    expect(page.locator("#trouble")).to_be_hidden()
    come_by("bob", answered=2)
    expect(card).to_contain_text("Waiting for cyd.")
    come_by("cyd", answered=3)
    expect(card.locator("h2")).to_contain_text("finished")
    assert car_row(page, "ada", "#parts").locator("time").first.get_attribute("datetime") == as_of
    expect(page.locator("#notices")).to_be_empty()


def test_find_one_car_among_a_thousand(fleet, visit):
    crowd.mostly_off(fleet, on=2, off=998, jobs=1)
    page = visit(fleet.page())
    names = page.locator("#cars td:first-child")
    expect(page.locator("#summary")).to_contain_text("2 of 1,000 cars on")
    assert names.all_inner_texts()[:5] == ["car300", "car600", "car900", "car0", "car1"]
    page.get_by_label("Find a car").fill("CAR77 truck")
    expect(names).to_have_count(3)
    assert sorted(names.all_inner_texts()) == ["car772", "car775", "car778"]
    page.get_by_label("Label").select_option("depot=north")
    expect(names).to_have_text(["car772"])
    page.get_by_label("Find a car").fill("")
    page.get_by_role("button", name="3 failed").click()
    expect(names).to_have_text(["car300", "car600", "car900"])
    page.get_by_label("Find a car").fill("no such car")
    page.get_by_role("button", name="Show all cars").click()
    page.get_by_role("button", name="Show more").click()
    expect(names).to_have_count(125)


def test_markup_and_escapes_show_as_text(fleet, visit, tmp_path):
    fleet.up(1, "--name", HOSTILE, "--label", "model=<img src=x>")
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
    details = fleet.zmr("status", "fail").stdout + fleet.zmr("status", skipping.id).stdout
    assert "\x1b" not in table + details + str(caught.value) + fleet.log("broker")
    page = visit(fleet.page())
    assert page.inner_text("#job pre").count(AS_TEXT) == 5
    assert AS_TEXT in page.inner_text("#cars")
    assert page.locator("img").count() == 0
    page.click(f"a[href='#{skipping.id}']")
    assert page.inner_text(".skipped table").count(AS_TEXT) == 3
    assert page.locator("img").count() == 0


def test_a_link_may_name_a_job_with_any_characters(steady, visit):
    names = ["c++", "R&D at 100%", "größe"]
    with steady.connect() as cluster:
        for name in names:
            zmr.run(words, total, ["a"], cluster=cluster, name=name)
    page = visit(steady.page())
    for name in names:
        page.goto(f"{steady.page()}#{name}")
        expect(page.locator("#job h2")).to_have_text(f"{name} finished")


def test_over_a_slow_link_the_page_says_how_old_its_figures_are(steady, visit):
    def slowly(route):
        time.sleep(2)
        route.continue_()

    page = visit(steady.page())
    page.route("**/status.json*", slowly)
    expect(page.locator("#trouble")).to_have_text(re.compile(r"^These figures are [\d.]+ s old"))
    page.unroute_all(behavior="wait")
    expect(page.locator("#trouble")).to_be_hidden()
