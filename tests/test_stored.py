"""Every format that was ever released still opens."""

import io
import re
import shutil
import sqlite3
import struct
import sys
import tarfile
import textwrap
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import msgpack
from xxhash import xxh3_64_intdigest

import zmr
from tests.conftest import ROOT, share
from zmr import spawn
from zmr.daemons.broker_database import BrokerDatabase
from zmr.daemons.keeper_database import KeeperDatabase
from zmr.net import credentials
from zmr.net.keys import Token
from zmr.process.shares import Shares, Unmounted
from zmr.protocol.journal import PartBegan, PartFailed
from zmr.protocol.messages import Role
from zmr.protocol.model import Assignment, Cause, Fault, JobSpec, TaskId, TaskKind
from zmr.store.blob_store import BlobStore
from zmr.store.journals import Journals

STORED = Path(__file__).with_name("stored")


def restore(dump, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript((STORED / dump).read_text())


def test_format_1(tmp_path, monkeypatch):
    monkeypatch.setenv("ZMR_HOME", str(tmp_path))
    restore("state-1.sql", tmp_path / "broker/state.sqlite")
    shutil.copy(STORED / "credentials-1.json", tmp_path / "credentials.json")
    stored = credentials.load(tmp_path)
    with closing(BrokerDatabase()) as state:
        assert state.keys() == ("11" * 32, "22" * 32)
        assert Token.parse(stored.token) == state.token(Role.WORKER)
        assert state.address() == stored.broker == ("127.0.0.1", 7470)
        car, sold = state.members()[stored.keys.public], state.members()["55" * 32]
        assert (car.name, car.shares, car.removed) == (stored.name, ("trips", "maps"), False)
        assert (sold.removed, car.labels, state.sightings()) == (True, {}, {})
        bare, whole = state.jobs()
        assert (bare.id, bare.state, bare.started) == ("a1", "finished", None)
        assert whole.counters == {"litres": "NaN", "rows": 1}
        assert [record.where for record in whole.skipped_records] == ["item 0"]
        assert [span.task for span in whole.timeline][-1] == "map 0"
        car.labels = {"model": "van"}
        state.save_members({stored.keys.public: car})
    with closing(BrokerDatabase()) as state:
        assert state.members()[stored.keys.public] == car


def test_the_brokers_state_of_format_4(tmp_path, monkeypatch):
    monkeypatch.setenv("ZMR_HOME", str(tmp_path))
    restore("state-4.sql", tmp_path / "broker/state.sqlite")
    with closing(BrokerDatabase()) as state:
        seen = state.sightings()["33" * 32]
        assert (seen.absence, seen.held, seen.route) == ("failed", ["map 1 of job a2"], "relay")
        job = state.jobs()[-1]
        assert (job.cars.answered, job.parts[0].car, job.timeline[0].end) == (1, "car1", 2.5)


def restore_keeper(folder):
    restore("keeper-1/jobs.sql", folder / "jobs.sqlite")
    shutil.copytree(STORED / "keeper-1/files", folder / "files")


def test_the_keepers_archive_of_format_1(fleet):
    restore_keeper(fleet.folder / "broker/home/broker/keeper")
    fleet.broker()
    read = """
        import zmr
        class Total: pass
        result = zmr.attach("answered").result()
        print({word: total.count for word, total in result.items()}, result.missing)
        print(result.cars["ada"].records, result.stats.left_out["cyd"].split(":")[0])
    """
    assert fleet.run(read) == "{'ada': 1, 'all': 2, 'bob': 1} ['cyd']\n1 ZeroDivisionError\n"


@pytest.mark.skipif(spawn.PYTHON != "3.11", reason="the sample's programs are for Python 3.11")
def test_programs_and_parts_of_format_1_still_give_their_answers(fleet):
    restore_keeper(fleet.folder / "broker/home/broker/keeper")
    with fleet.up(1).connect() as cluster:
        assert zmr.attach("parts", cluster).result() == {"ada": 1, "all": 2, "bob": 1}
        assert zmr.attach("items", cluster).result() == {"0": 50, "1": 50, "x" * 400: 100}


def restore_fleet(folder):
    """The sample was made in /tmp/fleet, and a journal has the whole paths of its files."""

    def moved(value):
        if isinstance(value, list):
            return list(map(moved, value))
        if isinstance(value, dict):
            return {key: moved(each) for key, each in value.items()}
        is_a_path = isinstance(value, bytes) and value.startswith(b"/tmp/fleet/")
        return bytes(folder) + value.removeprefix(b"/tmp/fleet") if is_a_path else value

    with tarfile.open(STORED / "fleet-0.2.0/homes.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for journal in folder.glob("ada/home/scratch/*/*/journal"):
        old = io.BytesIO(journal.read_bytes())
        new = old.readline()
        while frame := old.read(16):
            entry = msgpack.encode(moved(msgpack.decode(old.read(struct.unpack("<QQ", frame)[0]))))
            new += struct.pack("<QQ", len(entry), xxh3_64_intdigest(entry)) + entry
        journal.write_bytes(new)


READ_THE_SAMPLE = """
    import dataclasses, sys, zmr
    @dataclasses.dataclass
    class Peak:
        speed: float
    for name in ("tables", "rows", "modules", "stages", "files", "sql", "lines"):
        job = zmr.attach(name)
        if sys.argv[1:]:
            job.refresh()
        answer = job.result()
        if name == "rows":
            peak, array, series, column, counts, third = answer[40]
            lists = array.tolist(), list(series), list(column)
            answer = peak, *lists, counts["rows"], counts[0], third
        print(answer[40] if name == "tables" else answer)
"""


@pytest.mark.skipif(spawn.PYTHON != "3.11", reason="the sample's programs are for Python 3.11")
def test_standing_questions_of_0_2_0_give_their_answers_and_do_their_next_round(fleet):
    restore_fleet(fleet.folder)
    [scratch] = fleet.folder.glob("ada/home/scratch/worker-*")
    assert len(Journals(BlobStore(scratch)).recover()) == 7
    fleet.broker()
    assert fleet.run(READ_THE_SAMPLE).splitlines() == [
        "{'mean': 40.0, 'median': 40.0, 'top': [50.0], 'bins': [1, 1]}",
        "(Peak(speed=55.0), [42.0, 55.0], [42.0, 55.0], [42.0, 55.0], 2, 0, Decimal('0.333'))",
        "{'Mine': 1, 'Speeding': 1, 'fast': 1, 'scaled': 359.0}",
        "{'most': 2}",
        "{'rows': 30}",
        "{'n': 5}",
        "{'lines': 4}",
    ]
    logs = share(fleet, "ada", {"tuesday.csv": "Speed,Load\n70,100\n"})
    shutil.copy(fleet.folder / "ada/trips/monday.db", fleet.folder / "ada/trips/tuesday.db")
    fleet.worker("ada", logs, env={"ZMR_TOKEN": ""})
    speeds = "[42.0, 55.0, 70.0], " * 3
    assert fleet.run(READ_THE_SAMPLE, "refresh").splitlines() == [
        "{'mean': 60.0, 'median': 50.0, 'top': [100.0], 'bins': [1, 2]}",
        f"(Peak(speed=70.0), {speeds}3, 0, Decimal('0.333'))",
        "{'Mine': 1, 'Speeding': 2, 'fast': 2, 'scaled': 500.0}",
        "{'most': 3}",
        "{'rows': 40}",
        "{'n': 10}",
        "{'lines': 6}",
    ]
    assert "zmr1-" not in (fleet.folder / "ada/home/workers/1/credentials.json").read_text()


def with_every_file_moved(folder):
    """A copy of this zmr in which every module has another name. Gives its environment."""
    package = ROOT / "zmr"
    names = [".".join(p.relative_to(package).with_suffix("").parts) for p in package.rglob("*.py")]
    tops = "|".join({name.partition(".")[0] for name in names} - {"__init__", "version"})
    shutil.copytree(package, folder / "zmr/moved", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("__init__.py", "version.py"):
        (folder / "zmr/moved" / name).rename(folder / "zmr" / name)
    (folder / "zmr/moved/__init__.py").touch()
    for path in (folder / "zmr").rglob("*.py"):
        text = re.sub(
            rf"(?m)^(\s*from zmr)(?=\.(?:{tops})\b| import )", r"\1.moved", path.read_text()
        )
        text = re.sub(r'"zmr\.(?=(?:process|daemons)\.|agg"|\{_HOMES)', '"zmr.moved.', text)
        path.write_text(text)
    return {"PYTHONPATH": str(folder)}


@pytest.mark.slow
def test_a_job_that_is_stored_now_outlives_a_move_of_every_file(fleet, tmp_path):
    logs = share(fleet, "ada", {"monday.csv": "Speed,Load\n42,30\n55,50\n81,70\n"})
    with closing(sqlite3.connect(fleet.folder / "ada/trips/monday.db")) as database:
        database.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (5)")
    fleet.broker()
    fleet.worker("ada", logs)
    shutil.copytree(STORED / "fleet-0.2.0/submitted", fleet.folder / "client")
    holding_zmrs_things = """
earlier, top = zmr.run(lambda n: [(n, n)], agg.sum, [1]), agg.top(1)
ask("items", lambda item: [(0, (top(0, [earlier[1]]), item, agg.sum(0, [1]), ROWS.patterns))],
    None, iter([Peak(1), np.ones(1)]))
"""
    fleet.run((STORED / "fleet-0.2.0/submitted/ask.py").read_text() + holding_zmrs_things)
    before = fleet.run(READ_THE_SAMPLE)
    fleet.stop("ada")
    stored = [
        *fleet.folder.glob("broker/home/broker/keeper/**/*"),
        *fleet.folder.glob("ada/home/scratch/**/*"),
    ]
    for path in filter(Path.is_file, stored):
        assert re.findall(rb"zmr[./][a-z]\w*", path.read_bytes()) == []

    moved = with_every_file_moved(tmp_path / "later")
    command = [sys.executable, "-c", "from zmr.moved.cli.worker import main; main()"]
    options = [logs, "--name=ada", "--bind=127.0.0.1", "--port=0"]
    fleet.processes["ada"] = fleet.start("ada", *command, *options, env=moved)
    (log := fleet.folder / "ada/trips/monday.csv").write_bytes(log.read_bytes())
    reading = [sys.executable, "-c", textwrap.dedent(READ_THE_SAMPLE), "refresh"]
    after = fleet.call("client", *reading, env=moved | {"ZMR_TOKEN": fleet.token("client")})
    assert after.stdout == before, after.stderr


def test_a_task_has_every_name_that_stored_pickles_call(script):
    """With how many arguments it takes. A name may be added to the list, and none may change."""
    listing = """
        import inspect, sys, zmr.engine.runner, zmr.stable
        for name, each in sorted(vars(sys.modules[zmr.stable.MODULE]).items()):
            if not name.startswith("__"):
                is_class = type(each) is type
                print(name, "class" if is_class else len(inspect.signature(each).parameters))
    """
    assert sorted(script(listing).splitlines()) == sorted(
        (STORED / "names-2.txt").read_text().splitlines()
    )


def test_an_archive_from_a_later_release_is_refused_untouched(tmp_path):
    restore_keeper(tmp_path)
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.executescript("DELETE FROM blobs; PRAGMA user_version = 2")
    with pytest.raises(zmr.Error, match="from a later zmr"):
        KeeperDatabase(tmp_path)
    assert list(tmp_path.glob("files/*/*"))


def test_credentials_from_a_later_release_are_refused_untouched(tmp_path):
    (path := tmp_path / "credentials.json").write_text('{"format": 2}')
    with pytest.raises(zmr.Error, match="from a later zmr"):
        credentials.load(tmp_path)
    assert path.read_text() == '{"format": 2}'


def test_a_journal_is_read_as_far_as_it_is_whole_and_one_of_another_version_is_removed(tmp_path):
    spec = JobSpec(shares=("trips",))
    order = Assignment(
        attempt=1,
        job="a1",
        task=TaskId(TaskKind.PART, 0),
        spec=spec,
        partitions=1,
        peers=[],
        program=[],
        inputs=[],
    )
    entries = [
        PartBegan(order=order, program=[], shares=[], car_partitions=1),
        PartFailed(Fault(Cause.INPUT, "")),
    ]
    with closing(Journals(BlobStore(tmp_path))) as journals:
        for entry in entries:
            journals.write("a1", entry)
        whole = (path := tmp_path / "a1/journal").read_bytes()
        assert whole.startswith(b"zmr journal, format 1, ")
        for torn in (whole[:-1], whole[:-1] + b"?", whole[:-4] + bytes(4096)):
            path.write_bytes(torn)
            assert journals.recover() == {"a1": entries[:1]}
            journals.write("a1", entries[1])
            assert journals.recover() == {"a1": entries}
        path.write_bytes(whole.replace(b"format 1", b"format 2"))
        assert journals.recover() == {}
        assert list(tmp_path.iterdir()) == []


def test_mount_points_of_format_1(tmp_path):
    memory = Path(shutil.copy(STORED / "mounts-1.json", tmp_path))
    with pytest.raises(Unmounted, match="sample disk isn't mounted"):
        Shares({"trips": "/media/zmr sample disk/trips"}, memory).folders(["trips"])
    memory.write_text('{"format": 2}')
    with pytest.raises(zmr.Error, match="from a later zmr"):
        Shares({}, memory)
