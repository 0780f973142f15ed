import os
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zmr
from tests.conftest import share
from tests.jobs import total, until

HOSTILE = "x'; DROP TABLE trips; --"


def database(path, rows, journal="delete"):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"PRAGMA journal_mode = {journal}")
        connection.execute("CREATE TABLE trips (car, km)")
        connection.executemany("INSERT INTO trips VALUES (?, ?)", rows)
    return path


@settings(max_examples=20)
@given(st.lists(st.tuples(st.text(), st.none() | st.binary())), st.integers(1, 5))
def test_rows_at_any_split_size(run, tmp_path_factory, rows, size):
    query = zmr.sql(
        database(tmp_path_factory.mktemp("sql") / "a?#%.db", rows), "SELECT * FROM trips"
    )
    result = run(lambda number, row: [(number, row)], None, query, split_size=size)
    assert result == {n: [{"car": car, "km": km}] for n, (car, km) in enumerate(rows, 1)}


def test_parameters_stay_data_and_a_connection_works_from_submit(cluster, tmp_path):
    path = database(tmp_path / "db", [(HOSTILE, 1), ("b", 2), (HOSTILE, 4)])
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        for source in (path, connection):
            query = zmr.sql(source, "SELECT km FROM trips WHERE car = :car", {"car": HOSTILE})
            job = zmr.submit(lambda row: [("km", row["km"])], total, query, cluster=cluster)
            assert job.result() == {"km": 5}


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_file_is_only_read(run, tmp_path, journal):
    before = (path := database(tmp_path / "db", [("a", 1)], journal)).read_bytes()
    for query, cause in {
        "DELETE FROM trips": "readonly",
        f"VACUUM INTO '{tmp_path}/copy'": "attached",
        "SELECT car, km AS car FROM trips": "2 columns named 'car'",
        "SELECT * FROM absent": "no such table",
    }.items():
        with pytest.raises(zmr.InputError, match=cause):
            run(lambda _: None, None, zmr.sql(path, query))
    with pytest.raises(zmr.InputError, match="no SQLite file"):
        run(lambda _: None, None, zmr.sql(tmp_path / "typo", "SELECT 1"))
    assert (os.listdir(tmp_path), path.read_bytes()) == (["db"], before)


def test_databases_on_the_cars_even_while_they_are_written(fleet):
    fleet.broker()
    for km, car in enumerate(("car1", "car2"), 1):
        option = share(fleet, car, {})
        database(fleet.folder / car / "trips" / "db", [(car, km)], "wal")
        database(fleet.folder / car / "trips" / "service-journal", [("service", 1)])
        fleet.worker(car, option)
    fleet.joined("car1", "car2")
    with (
        closing(sqlite3.connect(fleet.folder / "car2/trips/db")) as logger,
        fleet.connect() as cluster,
    ):
        with logger:
            logger.execute("INSERT INTO trips VALUES ('car2', 10)")
        query = zmr.sql("fleet://trips", "SELECT * FROM trips WHERE km > ?", [0])
        result = zmr.run(lambda row: [(row["car"], row["km"])], total, query, cluster=cluster)
    assert result == {"car1": 1, "car2": 12, "service": 2}


@pytest.mark.parametrize("autocommit", [False, True])
def test_postgresql_is_streamed(run, autocommit):
    if "ZMR_TEST_POSTGRES" not in os.environ:
        pytest.skip("ZMR_TEST_POSTGRES names no PostgreSQL server; .ci/run starts one")
    import psycopg

    text = "SELECT n %% 3 AS key, n, %s::text AS car FROM generate_series(1, 30000) n"
    with psycopg.connect(os.environ["ZMR_TEST_POSTGRES"], autocommit=autocommit) as connection:
        query = zmr.sql(connection, text, [HOSTILE])
        result = run(lambda row: [((row["car"], row["key"]), row["n"])], total, query)
        assert result == {(HOSTILE, k): sum(range(k, 30001, 3)) for k in range(3)}
        next(batches := query.source(keyed=False))
        assert connection.execute("SELECT name FROM pg_cursors").fetchone()[0].startswith("zmr_")
        batches.close()


def test_a_writer_never_makes_the_rows_wrong(run, tmp_path):
    path = database(tmp_path / "db", [("a", 1)] * 2000, "wal")
    (tmp_path / "latest").symlink_to(path)
    query = zmr.sql(tmp_path / "latest", "SELECT km FROM trips")
    next(begun := query.source(keyed=False))
    with closing(sqlite3.connect(path)) as writer:
        with writer:
            writer.execute("UPDATE trips SET km = 2")
        writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert {row["km"] for rows in begun for row in rows} == {1}
        assert run(lambda row: [(row["km"], 1)], total, query) == {2: 2000}


def in_another_process(path, statements, *, power_cut=False):
    code = f"""
import os, sqlite3
connection = sqlite3.connect({str(path)!r}, isolation_level=None, timeout=20)
connection.executescript({statements!r})
{"os._exit(0)" if power_cut else "connection.close()"}
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def kilometres(row):
    yield "km", row["km"]


@pytest.mark.parametrize("way", ["sql", "a loop", "files", "paths", "files="])
def test_the_callers_open_database_loses_nothing(steady, tmp_path, way):
    path = database(tmp_path / "db", [("a", 1)], "wal")
    with closing(sqlite3.connect(path, isolation_level=None)) as mine, steady.connect() as cluster:
        mine.execute("INSERT INTO trips VALUES ('a', 2)")
        query, nothing = zmr.sql(path, "SELECT km FROM trips"), lambda _: None
        if way == "sql":
            assert zmr.run(lambda row: [(0, row["km"])], None, query, cluster=cluster) == {
                0: [1, 2]
            }
        elif way == "a loop":
            assert list(query) == [{"km": 1}, {"km": 2}]
        elif way == "files=":
            zmr.run(nothing, None, [0], files=path, cluster=cluster)
        elif way == "files":
            zmr.run(nothing, None, zmr.files(path, encoding=None), cluster=cluster)
        else:
            with pytest.raises(zmr.InputError, match="whose log a copy would lack"):
                zmr.run(nothing, None, zmr.paths(path), cluster=cluster)
        # Finding no lock, this one would take itself for the last user, and delete the log.
        in_another_process(path, "SELECT * FROM trips")
        mine.execute("INSERT INTO trips VALUES ('a', 4)")
        in_another_process(path, "INSERT INTO trips VALUES ('b', 8)")
    with closing(sqlite3.connect(path)) as later:
        assert later.execute("SELECT sum(km) FROM trips").fetchone() == (15,)


@pytest.mark.slow
@pytest.mark.parametrize("given", ["path", "connection", "share"])
def test_a_slow_map_keeps_no_writer_waiting(fleet, tmp_path, given):
    option = share(fleet, "car1", {})
    path = database(fleet.folder / "car1/trips/db", [("a", 1)] * 50_000)
    began, written = tmp_path / "began", tmp_path / "written"

    def slow(row):
        began.touch()
        until(written.exists)
        yield "km", row["km"]

    def log_a_row():
        until(began.exists)
        try:
            with closing(sqlite3.connect(path, timeout=5)) as logger, logger:
                logger.execute("INSERT INTO trips VALUES ('a', 1000000)")
        finally:
            written.touch()

    with (
        fleet.up(1, option, "--no-sandbox").connect() as cluster,
        closing(sqlite3.connect(path)) as connection,
        ThreadPoolExecutor() as threads,
    ):
        source = {"path": path, "connection": connection, "share": "fleet://trips/db"}[given]
        logging = threads.submit(log_a_row)
        query = zmr.sql(source, "SELECT km FROM trips")
        assert zmr.run(slow, total, query, cluster=cluster, split_size=50) == {"km": 50_000}
        logging.result()


def test_a_slow_query_moves_to_a_copy(tmp_path, monkeypatch):
    monkeypatch.setattr("zmr.inputs.snapshots._QUICK", 0)
    path = database(tmp_path / "db", [("a", n) for n in range(2000)])
    query = zmr.sql(path, "SELECT km FROM trips")
    rows = chain.from_iterable(rows for _, rows in query.from_snapshot(str(path)))
    first = next(rows)
    in_another_process(path, "DELETE FROM trips")
    assert [km for [km] in (first, *rows)] == list(range(2000))


@pytest.mark.slow
@pytest.mark.parametrize("left", ["db-journal", "db-wal", "db-shm db-wal"])
def test_what_a_power_cut_left_reads_as_its_committed_rows(run, fleet, left):
    option, folder = share(fleet, "car1", {}), fleet.folder / "car1/trips"
    path = database(folder / "db", [("a", 1)] * 5000, "wal" if "wal" in left else "delete")
    statements = "INSERT INTO trips VALUES ('a', 2); PRAGMA cache_size = 1; BEGIN;"
    in_another_process(path, f"{statements} UPDATE trips SET km = 1000", power_cut=True)
    if "shm" not in left:
        (folder / "db-shm").unlink(missing_ok=True)
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    assert sorted(before) == ["db", *left.split()]
    assert run(kilometres, total, zmr.sql(path, "SELECT km FROM trips")) == {"km": 5002}
    with fleet.up(1, option).connect() as cluster:
        query = zmr.sql("fleet://trips", "SELECT km FROM trips")
        result = zmr.run(lambda row: [("km", row["km"])], total, query, cluster=cluster)
    assert (result, result.cars["car1"].files) == ({"km": 5002}, 1)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_loggers_that_open_and_close_all_the_time_lose_nothing(tmp_path, journal):
    path = database(tmp_path / "db", [("a", 0)] * 100_000, journal)
    stop = threading.Event()

    def log():
        logged = 0
        while not stop.wait(0.001):
            with closing(sqlite3.connect(path, timeout=60)) as logger, logger:
                logger.execute("PRAGMA synchronous = OFF")
                logger.executemany("INSERT INTO trips VALUES ('b', ?)", [(1,), (-1,)])
            logged += 2
        return logged

    with ThreadPoolExecutor() as threads:
        logging = threads.submit(log)
        try:
            for _ in range(4):
                assert sum(row["km"] for row in zmr.sql(path, "SELECT km FROM trips")) == 0
        finally:
            stop.set()
    [row] = zmr.sql(path, "SELECT count(*) AS n FROM trips WHERE car = ?", ["b"])
    assert row["n"] == logging.result() > 0


def test_a_log_that_a_power_cut_left_with_only_its_header(tmp_path):
    path = database(tmp_path / "db", [("a", 1)], "wal")
    in_another_process(path, "INSERT INTO trips VALUES ('a', 2)", power_cut=True)
    os.truncate(f"{path}-wal", 32)
    assert list(zmr.sql(path, "SELECT km FROM trips")) == [{"km": 1}]
