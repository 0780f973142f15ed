"""Jobs that the fleet keeps, with real daemons."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import textwrap

import pytest

import zmr
from tests.conftest import ROOT, share
from tests.jobs import plain_loop, total, until, words
from tools.testbed.timetable import Timetable

LOGS = zmr.lines("fleet://trips")
SUBMIT = """
    import zmr

    def words(line):
        return [(word, 1) for word in line.split()]

    zmr.submit(words, lambda word, counts: sum(counts), zmr.lines("fleet://trips"), detach=True)
"""


def line_of(car):
    return f"all {car} {car}"


def enrolled(fleet, *names, options=()):
    """Cars that have each joined once, and are on."""
    cars = {car: [share(fleet, car, {"a.log": line_of(car)}), *options] for car in names}
    return Timetable(fleet, cars, "killed").enrol()


def loop_over(*cars):
    return plain_loop(words, total, map(line_of, cars))


def job_facts(fleet, name):
    return next(job for job in fleet.status()["jobs"] if job["name"] == name)


def left_on(fleet, car):
    return list(fleet.folder.glob(f"{car}/home/scratch/*/*"))


@pytest.mark.slow
def test_cars_come_by_in_turn_and_the_brokers_car_is_killed_between_them(fleet):
    names = ["ada", "bob", "cyd", "dot"]
    timetable = enrolled(fleet, *names)
    timetable.only()
    fleet.run(SUBMIT)
    with fleet.connect() as cluster:
        job = zmr.attach("words", cluster)
        nothing = job.so_far()
        assert (nothing, nothing.missing, nothing.cars) == ({}, names, {})
        for visits, car in enumerate(names, 1):
            with pytest.raises(TimeoutError):
                job.result(timeout=0.1)
            timetable.only(car)
            until(lambda: fleet.log("broker").count('"answer kept"') == visits)  # noqa: B023
            timetable.only()
            fleet.restart_broker()
            answer = zmr.attach(job.id, cluster).so_far()  # No car is on.
            assert answer == loop_over(*names[:visits])
            assert (list(answer.cars), answer.missing) == (names[:visits], names[visits:])
        assert job.result() == dict(job.stream()) == loop_over(*names)
        assert job.status() == "finished"

        assert left_on(fleet, "ada")
        assert fleet.zmr("cancel", "words").returncode == 0
        assert job.status() == "cancelled"
        with pytest.raises(zmr.Cancelled):
            job.result()
    fleet.restart_broker()
    timetable.only("ada")
    until(lambda: not left_on(fleet, "ada"))


def test_the_callers_own_inputs_are_kept_until_there_is_a_worker(fleet, tmp_path):
    (text := tmp_path / "big.txt").write_text("one two two\n" * 20_000)
    fleet.broker()
    with fleet.connect() as cluster:
        options = {"cluster": cluster, "detach": True}
        file = zmr.submit(words, total, zmr.lines(text), name="file", **options)
        items = zmr.submit(words, None, (f"w{n % 2}" for n in range(5)), name="items", **options)
        with pytest.raises(zmr.ClusterError, match="already named 'file'"):
            zmr.submit(words, total, [], name="file", **options)
        with pytest.raises(zmr.ClusterError, match=r"no detached job 'fiel'.*\['file', 'items'\]"):
            zmr.attach("fiel", cluster)
        with pytest.raises(ValueError, match="nothing to refresh"):
            items.refresh()
        text.unlink()
        for path in (fleet.folder / "broker/home/broker/keeper").rglob("*"):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0

        [keeper] = fleet.family("broker")[1:]
        keeper.kill()
        with pytest.raises(TimeoutError):
            file.result(timeout=0.1)
        until(lambda: job_facts(fleet, "file")["waiting"] == "a worker to reduce on")
        fleet.worker("ada")
        assert file.result() == {"one": 20_000, "two": 40_000}
        assert items.so_far() == {"w0": [1, 1, 1], "w1": [1, 1]}
        file.cancel()
        items.cancel()
        assert not list((fleet.folder / "broker/home/broker/keeper").glob("*/*/*"))
    [keeper] = fleet.family("broker")[1:]
    fleet.processes["broker"].kill()
    keeper.wait(30)


@pytest.mark.slow
def test_past_the_disk_limit_new_things_are_refused_and_nothing_is_lost(fleet):
    def noise(line):
        yield line, os.urandom(600_000)

    fleet.broker("--disk=1M")
    fleet.worker("ada", share(fleet, "ada", {"a.log": "x"}))
    fleet.joined("ada")
    with fleet.connect() as cluster:
        options = {"cluster": cluster, "detach": True}
        size = lambda key, values: len(values[0])  # noqa: E731
        keyed = lambda data: [("size", data)]  # noqa: E731
        first = zmr.submit(keyed, size, [os.urandom(600_000)], name="first", **options)
        with pytest.raises(zmr.ClusterError, match=r"no room for this job \(6.* kB\).*--disk"):
            zmr.submit(keyed, size, [os.urandom(600_000)], name="second", **options)
        parts = zmr.submit(noise, size, LOGS, **options)
        with pytest.raises(zmr.ClusterError, match=r"ada can't deliver its part: .*no room"):
            parts.result()
        assert first.result() == {"size": 600_000}
        first.cancel()
        until(lambda: parts.status() == "finished")
        assert parts.result() == {"x": 600_000}


def test_one_cars_failure_keeps_the_others_answers_and_it_tries_again(fleet):
    def number(line):
        yield "sum", int(line)

    fleet.broker()
    for car, text in {"ada": "1", "bob": "2"}.items():
        fleet.worker(car, share(fleet, car, {"a.log": text}))
    fleet.joined("ada", "bob")
    with fleet.connect() as cluster:
        options = {"cluster": cluster, "detach": True}
        strict = zmr.submit(number, total, LOGS, name="strict", **options)
        lenient = zmr.submit(number, total, LOGS, name="lenient", partial=True, **options)
        assert strict.result() == lenient.result() == {"sum": 3}

        share(fleet, "bob", {"b.log": "ten"})
        strict.refresh()
        lenient.refresh()
        with pytest.raises(zmr.TaskError, match="ValueError") as raised:
            strict.result()
        assert (raised.value.worker, raised.value.where) == ("bob", "bob/b.log, line 1")
        for answer in (strict.so_far(), lenient.result()):
            assert (answer, answer.missing) == ({"sum": 1}, ["bob"])
            assert "ValueError" in answer.stats.left_out["bob"]
        assert strict.status() == "failed"
        facts = job_facts(fleet, "lenient")
        assert (facts["missing"], facts["cars"]["answered"]) == (["bob"], 1)
        assert "bob/b.log, line 1" in facts["left_out"]["bob"]

        share(fleet, "bob", {"b.log": "10"})
        assert fleet.zmr("refresh", "strict").returncode == 0
        assert strict.result() == {"sum": 13}


@pytest.mark.slow
def test_wait_ends_the_waiting_but_not_the_job(fleet):
    timetable = enrolled(fleet, "ada", "bob", "cyd")
    timetable.only("ada")
    with fleet.connect() as cluster:
        options = {"cluster": cluster, "detach": True, "wait": 1}
        strict = zmr.submit(words, total, LOGS, name="strict", **options)
        lenient = zmr.submit(words, total, LOGS, name="lenient", partial=True, **options)
        with pytest.raises(zmr.ClusterError, match="bob, cyd stayed away for 1 s"):
            strict.result()
        assert (lenient.result(), lenient.result().missing) == (loop_over("ada"), ["bob", "cyd"])

        timetable.only("bob")
        until(lambda: strict.so_far().missing == ["cyd"])
        assert fleet.zmr("remove", "cyd").returncode == 0
        with pytest.raises(zmr.ClusterError, match="cyd can't answer: it has left the fleet"):
            strict.result()
        lenient.refresh()
        assert "before the last refresh" in fleet.zmr("result", "lenient").stderr
        timetable.only("ada", "bob")
        fleet.joined("ada")
        strict.refresh()
        assert (strict.result(), strict.result().missing) == (loop_over("ada", "bob"), [])


@pytest.mark.slow
def test_a_job_that_isnt_detached_has_an_answer_so_far_too(fleet):
    timetable = enrolled(fleet, "ada", "bob")
    timetable.only("ada")
    with fleet.connect() as cluster:
        job = zmr.submit(words, total, LOGS, cluster=cluster, wait=100)
        answer = until(job.so_far)
        assert (answer, answer.missing, list(answer.cars)) == (loop_over("ada"), ["bob"], ["ada"])
        with pytest.raises(ValueError, match="only a detached job"):
            job.refresh()
        timetable.only("bob")
        assert job.result() == job.so_far() == loop_over("ada", "bob")


CLASSES = """
    import enum, sys, zmr
    from typing import NamedTuple

    class Gear(enum.Enum):
        LOW = 1

    class Trip(NamedTuple):
        {fields}

    class Unused:
        pass
"""


def test_the_scripts_classes_are_rebuilt_from_the_attaching_callers(steady):
    same = CLASSES.format(fields="km: int; gear: Gear")
    submit = """
    fn_map = lambda km: [(Unused.__name__, Trip(km, Gear.LOW))]
    assert zmr.submit(fn_map, None, [3], name="trips", detach=True).result()
    """
    attach = """
    try:
        [trip] = zmr.attach("trips").result()["Unused"]
        print(type(trip) is Trip and trip.gear is Gear.LOW and trip.km)
    except zmr.TaskError as error:
        print(error)
    """
    steady.run(same + submit)
    assert steady.run(same.replace("Unused", "Other") + attach) == "3\n"
    reordered = steady.run(CLASSES.format(fields="gear: Gear; km: int") + attach)
    assert "Trip has the fields ['km', 'gear'], but this caller's has ['gear', 'km']" in reordered
    assert "the job's own Trip" in steady.run("\n    import zmr" + attach)
    imposter = "\n    import zmr\n    from subprocess import Popen as Trip"
    assert "the job's own Trip" in steady.run(imposter + attach)
    assert "Gear" in steady.zmr("result", "trips").stderr
    steady.zmr("cancel", "trips")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("namedtuple('Span', 'low high')", "namedtuple('Span', 'high low')"),
        ("Enum('Span', 'PARK DRIVE')", "Enum('Span', 'PARK REVERSE DRIVE')"),
    ],
)
def test_a_modules_class_that_has_changed_since_is_an_error(steady, before, after):
    def define(how):
        imports = "from collections import namedtuple\nfrom enum import Enum\n"
        (steady.folder / "client").mkdir(exist_ok=True)
        (steady.folder / "client/spans.py").write_text(f"{imports}Span = {how}\n")
        shutil.rmtree(steady.folder / "client/__pycache__", ignore_errors=True)

    value = "spans.Span(2)" if "Enum" in before else "spans.Span(1, 9)"
    read = f"import spans, zmr; assert zmr.attach('span').result() == {{0: [{value}]}}"
    define(before)
    submit = f"zmr.submit(lambda n: [(n, {value})], None, [0], name='span', detach=True)"
    steady.run(f"import spans, zmr; {submit}")
    steady.run(read)
    assert "a script that has imported spans" in steady.zmr("result", "span").stderr
    define(after)
    assert "but this caller's has" in steady.script(read).communicate()[1]
    steady.zmr("cancel", "span")


def test_what_the_submitter_allowed_is_not_allowed_for_whoever_attaches(steady, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with steady.connect() as cluster:
        options = {"cluster": cluster, "detach": True, "allow": [os.mkdir]}
        job = zmr.submit(words, lambda key, values: Trap(), ["a"], name="trap", **options)
        with pytest.raises(zmr.TaskError, match=r"pass allow=\['posix.mkdir'\]"):
            zmr.attach("trap", cluster).result()
        assert not (tmp_path / "made").exists()
        assert zmr.attach("trap", cluster, allow=[os.mkdir]).result() == {"a": None}
        job.cancel()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detach": True}, "needs a fleet"),
        ({"every": 60}, "pass detach=True too"),
        ({"every": 60, "detach": True}, "needs a fleet:// path"),
        ({"every": 0, "detach": True}, "more than 0"),
        ({"cars": ["ada"]}, "needs a fleet:// path"),
        ({"cars": []}, "fits no car"),
        ({"name": "two\nlines"}, "plain characters"),
    ],
)
def test_options_that_cant_be_honoured_are_refused(cluster, options, message):
    with pytest.raises(ValueError, match=message):
        zmr.submit(words, total, ["a"], cluster=cluster, **options)


def test_a_trial_on_a_laptop_has_a_name_and_an_answer_so_far(cluster):
    assert zmr.submit(words, total, ["a a"], cluster=cluster, name="trial").so_far() == {"a": 2}


@pytest.mark.slow
def test_under_a_standby_the_cars_keep_their_parts_and_the_keeper_is_said_to_be_away(fleet):
    timetable = enrolled(fleet, "ada", "bob")
    fleet.standby()
    fleet.joined("standby")
    timetable.only("ada")
    with fleet.connect() as cluster:
        job = zmr.submit(words, total, LOGS, cluster=cluster, detach=True)
        until(job.so_far)
        fleet.signal("broker", signal.SIGKILL)
        assert zmr.run(words, total, ["a"], cluster=cluster) == {"a": 1}
        with pytest.raises(zmr.ClusterError, match="a standby is serving"):
            job.status()
        assert left_on(fleet, "ada")
        fleet.broker()
        timetable.only("bob")
        assert job.result() == loop_over("ada", "bob")


@pytest.mark.slow
def test_a_damaged_archive_stops_only_the_keeper_and_a_lost_one_frees_the_cars(fleet):
    enrolled(fleet, "ada")
    archive = fleet.folder / "broker/home/broker/keeper/jobs.sqlite"
    with fleet.connect() as cluster:
        job = zmr.submit(words, total, LOGS, cluster=cluster, detach=True)
        job.result()
        archive.write_bytes(b"")
        fleet.restart_broker()
        until(lambda: "jobs.sqlite is damaged" in fleet.log("broker"))
        assert zmr.run(words, total, LOGS, cluster=cluster) == loop_over("ada")
        assert job.id in [folder.name for folder in left_on(fleet, "ada")]
        archive.unlink()
        with pytest.raises(zmr.Cancelled, match="lost its keeper's disk"):
            job.result()
        until(lambda: not left_on(fleet, "ada"))


WATCH = """
    import json, sys, zmr

    job = zmr.attach("words")
    for method in sys.stdin:
        answer = getattr(job, method.strip())()
        print(json.dumps([answer, answer.missing]))
"""


@pytest.mark.slow
def test_a_client_that_stays_sees_each_visit_across_the_brokers_restarts(cars):
    names = ["ada", "bob", "cyd", "dot"]
    timetable = enrolled(cars, *names)
    timetable.only()
    cars.run(SUBMIT)
    watcher = cars.script(WATCH)

    def ask(method):
        print(method, file=watcher.stdin, flush=True)
        return json.loads(watcher.stdout.readline())

    assert ask("so_far") == [{}, names]
    for visits, car in enumerate(names, 1):
        timetable.only(car)
        until(lambda: cars.log("broker").count('"answer kept"') == visits)  # noqa: B023
        timetable.only()
        cars.restart_broker()
        assert ask("so_far") == [loop_over(*names[:visits]), names[visits:]]
    assert ask("result") == [loop_over(*names), []]


@pytest.mark.slow
def test_the_fleet_tool_kills_the_broker_between_visits(cars, tmp_path):
    """The tool's turns go by the clock, so this can't count on seeing every one."""
    names = ["car1", "car2"]
    for car in names:
        (tmp_path / car).mkdir()
        (tmp_path / car / "a.log").write_text(line_of(car))
    (script := tmp_path / "ask.py").write_text(
        textwrap.dedent(SUBMIT) + "import json\n"
        "print(json.dumps(zmr.attach('words').result()), flush=True)\n"
        "input()\n"
    )
    command = [sys.executable, "-m", "tools.testbed", "--cars=2", f"--share=trips={tmp_path}"]
    command += ["--timetable=car1:4,:1,car2:4,:1", "--away=killed", "--kill-broker"]
    with subprocess.Popen(
        [*command, "python", script],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as tool:
        assert json.loads(tool.stdout.readline()) == loop_over(*names)
        [log] = tmp_path.glob("zmr-fleet-*/broker/log")
        assert log.read_text().count('"url"') > 1  # Each broker gives its page's address once.
        tool.communicate(b"\n")
    assert tool.returncode == 0
