"""The keeper's archive, on a real disk."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

from tests.conftest import ROOT
from zmr.daemons.keeper_database import KeeperDatabase
from zmr.protocol.archive import PartRecord
from zmr.protocol.model import Round
from zmr.store import blobs


def deliver(archive, car, data, *, number=1):
    """As if from a peer."""
    blob = blobs.name([data])
    archive.store.open("a")
    archive.store.receive("a", blob, data)
    latest = Round(series=1, number=number, refresh=0, as_of=0, content=blob.digest)
    record = PartRecord(car=car, round=latest, answered_at=0)
    archive.put("a", car, record, [archive.store.get("a", blob.digest)])
    archive.store.release("a", blob.digest)


def test_a_file_stays_for_as_long_as_a_record_names_it_or_an_answer_reads_it(tmp_path):
    def files():
        archive.sweep()
        return len(list(tmp_path.glob("files/*/*")))

    first, second = os.urandom(100_000), os.urandom(100_000)
    with closing(KeeperDatabase(tmp_path)) as archive:
        deliver(archive, "ada", first)
        deliver(archive, "bob", first)
        deliver(archive, "ada", second)
        [in_use] = archive.blobs("a", "bob")
        assert (files(), blobs.read_all(in_use)) == (2, first)
        archive.store.open("answer")
        archive.store.hold("answer", in_use)
        deliver(archive, "bob", b"small")
        assert files() == 2
        archive.store.drop("answer")
        assert (files(), archive.size // 1000) == (1, 100)
        archive.delete("a")
        assert (files(), archive.size, list(archive.records())) == (0, 0, [])
    assert b"small" not in (tmp_path / "jobs.sqlite").read_bytes()


@pytest.mark.parametrize("writes", [3, 20, 41])
def test_a_keeper_that_is_killed_while_it_writes_has_all_that_it_had_finished(tmp_path, writes):
    code = f"""if True:
        import itertools, os, pathlib
        from tests.test_keeper_database import KeeperDatabase, deliver
        archive = KeeperDatabase(pathlib.Path({str(tmp_path)!r}))
        for number in itertools.count(1):
            deliver(archive, "ada", os.urandom(300_000), number=number)
            print(number, flush=True)
    """
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdout=-1) as keeper:
        finished = [keeper.stdout.readline() for _ in range(writes)]
        keeper.kill()
        finished += keeper.stdout
    with closing(KeeperDatabase(tmp_path)) as archive:
        [(_, record)] = archive.records()
        [local] = archive.blobs("a", "ada")
    assert record.round.number >= int(finished[-1])
    assert blobs.name(local.extents).digest == record.round.content
    assert [path.name for path in tmp_path.glob("*/*/*")] == [local.blob.digest.hex()]
