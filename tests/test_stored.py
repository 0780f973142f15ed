"""Every format that was ever released still opens."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import zmr
from zmr import spawn
from zmr.core.broker.sightings import Sighting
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


def test_the_brokers_state_of_format_2(tmp_path, monkeypatch):
    monkeypatch.setenv("ZMR_HOME", str(tmp_path))
    restore("state-2.sql", tmp_path / "broker/state.sqlite")
    with closing(BrokerDatabase()) as state:
        assert state.members()["33" * 32].labels == {"model": "van"}
        assert state.sightings() == {"33" * 32: Sighting(time=1_790_000_000.5)}


def test_the_brokers_state_of_format_3(tmp_path, monkeypatch):
    monkeypatch.setenv("ZMR_HOME", str(tmp_path))
    restore("state-3.sql", tmp_path / "broker/state.sqlite")
    with closing(BrokerDatabase()) as state:
        car = state.members()["33" * 32]
        assert (car.protocol, car.version) == (1, "0.1.0")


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
