"""Every format that was ever released still opens."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import zmr
from zmr.daemons.broker_database import BrokerDatabase
from zmr.net import credentials
from zmr.net.keys import Token
from zmr.process.shares import Shares, Unmounted
from zmr.protocol.journal import PartBegan, PartFailed
from zmr.protocol.messages import Role
from zmr.protocol.model import Assignment, Cause, Fault, JobSpec, TaskId, TaskKind
from zmr.store.blob_store import BlobStore
from zmr.store.journals import Journals

STORED = Path(__file__).with_name("stored")


def test_format_1(tmp_path, monkeypatch):
    monkeypatch.setenv("ZMR_HOME", str(tmp_path))
    (tmp_path / "broker").mkdir()
    with closing(sqlite3.connect(tmp_path / "broker" / "state.sqlite")) as database:
        database.executescript((STORED / "state-1.sql").read_text())
    shutil.copy(STORED / "credentials-1.json", tmp_path / "credentials.json")
    stored = credentials.load(tmp_path)
    with closing(BrokerDatabase()) as state:
        assert state.keys() == ("11" * 32, "22" * 32)
        assert Token.parse(stored.token) == state.token(Role.WORKER)
        assert state.address() == stored.broker == ("127.0.0.1", 7470)
        car, sold = state.members()[stored.keys.public], state.members()["55" * 32]
        assert (car.name, car.shares, car.removed) == (stored.name, ("trips", "maps"), False)
        assert (sold.removed, state.jobs()[0]["id"]) == (True, "a1")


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
