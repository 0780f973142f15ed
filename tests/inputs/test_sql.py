import os
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zmr
from tests.conftest import share
from tests.jobs import total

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
    assert result == {"car1": 1, "car2": 12}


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
        next(batches := query.source(keyed=False, elsewhere=False))
        assert connection.execute("SELECT name FROM pg_cursors").fetchone()[0].startswith("zmr_")
        batches.close()


def test_a_writer_never_makes_the_rows_wrong(run, tmp_path):
    path = database(tmp_path / "db", [("a", 1)] * 2000, "wal")
    (tmp_path / "latest").symlink_to(path)
    query = zmr.sql(tmp_path / "latest", "SELECT km FROM trips")
    next(begun := query.source(keyed=False, elsewhere=False))
    os.utime(path, (0, 0))
    with pytest.raises(zmr.InputError, match="written to"):
        list(begun)
    with closing(sqlite3.connect(path)) as writer:
        with writer:
            writer.execute("UPDATE trips SET km = 2")
        assert run(lambda row: [(row["km"], 1)], total, query) == {2: 2000}
