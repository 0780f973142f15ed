"""Read the rows of a query: from an SQLite file, here or on the cars, or from any connection."""

import os
import pickle
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, repeat
from secrets import token_hex
from typing import IO, Any

from zmr import spawn
from zmr.errors import InputError
from zmr.inputs import paths, snapshots
from zmr.inputs.chunks import Chunk, Reader, Reading, numbered
from zmr.inputs.file_format import Opened
from zmr.inputs.files import FileInput
from zmr.inputs.pieces import check_not_replaced
from zmr.store import descriptors
from zmr.text import one_line

Params = Sequence[Any] | Mapping[str, Any]
Row = dict[str, Any]
Batches = Iterator[tuple[list[str], list[Any]]]  # names and rows, which pickle quicker than dicts
_FETCH = 500  # rows


def sql(database: Any, query: str, params: Params = ()) -> "Query":
    """Each row of a query, as a dict of column to value. Its key is its number, from 1.

    `database` is a DB-API connection, or the path of an SQLite file, which is never changed.
    A `fleet://` path runs the query on each matching file, on its own car.
    """
    if not isinstance(query, str):
        raise TypeError(f"query must be SQL text, not {type(query).__name__}")
    if isinstance(params, str | bytes) or not isinstance(params, Sequence | Mapping):
        raise TypeError(f"params must be a tuple or a dict, such as ({params!r},)")
    if isinstance(database, str | os.PathLike):
        [database] = paths.patterns(database)
        if "://" in database and not paths.in_share(database):
            raise ValueError("for a database server, pass a connection from its driver, not a URL")
    elif not hasattr(database, "cursor"):
        raise TypeError("database must be the path of an SQLite file, or a DB-API connection")
    return Query(database, query, params)


def _cursor(connection: Any) -> Any:
    if any(kind.__module__.startswith("psycopg") for kind in type(connection).__mro__):
        # Without a name, the driver would load the whole answer at once.
        return connection.cursor(f"zmr_{token_hex(4)}", withhold=connection.autocommit)
    return connection.cursor()


@dataclass
class Query(Reader):
    database: Any
    text: str
    params: Params

    def __iter__(self) -> Iterator[Row]:
        rows = self.source(keyed=False)
        if isinstance(rows, FileInput):
            raise paths.only_for_jobs(self)
        return chain.from_iterable(rows)

    def source(self, *, keyed: bool) -> FileInput | Iterator[list[Any]]:
        if not isinstance(self.database, str):
            batches = _blamed(self._batches(self.database), "the connection")
            is_sqlite = isinstance(self.database, sqlite3.Connection)
            return _records(_set_aside(batches) if is_sqlite else batches, keyed=keyed)
        if paths.in_share(self.database):
            return Sql(self, keyed)
        path = os.path.abspath(os.path.expanduser(self.database))
        if not os.path.isfile(path):
            raise InputError(f"no SQLite file at {self.database!r}")
        return _records(_blamed(self._from_own_file(path), repr(self.database)), keyed=keyed)

    def _from_own_file(self, path: str) -> Batches:
        """A thread here that has the database open, or opens it meanwhile, must keep its locks."""
        if threading.active_count() == 1 and not descriptors.open_here(path):
            yield from self.from_snapshot(path)
            return
        request = pickle.dumps(Query(path, self.text, _adapted(self.params)))
        pipe = subprocess.PIPE
        with subprocess.Popen(spawn.command(__name__), stdin=pipe, stdout=pipe) as reader:
            assert reader.stdin and reader.stdout
            try:
                reader.stdin.write(request)
                reader.stdin.close()
                while isinstance(answer := pickle.load(reader.stdout), tuple):
                    yield answer
            finally:
                reader.kill()
        if answer:
            raise answer

    def from_snapshot(self, path: str) -> Batches:
        path = os.path.realpath(path)

        def all_at_once(connection: sqlite3.Connection) -> Batches:
            return _set_aside(self._batches(connection))

        if batches := snapshots.try_in_place(path, all_at_once):
            yield from batches
        else:
            with snapshots.private_copy(path) as connection:
                yield from self._batches(connection)

    def _batches(self, connection: Any) -> Batches:
        with closing(_cursor(connection)) as cursor:
            if self.params:
                cursor.execute(self.text, self.params)
            else:
                cursor.execute(self.text)  # Some drivers read % differently when given any.
            while fetched := cursor.fetchmany(_FETCH):
                names = [column[0] for column in cursor.description]
                yield names, _as_tuples(fetched, names)


def main() -> None:
    """For `Query._from_own_file`: write each batch of rows, and then None or an error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The caller ends this process.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    query = pickle.load(sys.stdin.buffer)
    end = None
    try:
        for batch in query.from_snapshot(query.database):
            pickle.dump(batch, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    except Exception as error:
        end = error
    pickle.dump(end, sys.stdout.buffer)


def _adapted(params: Params) -> Params:
    """With the caller's adapters applied, which another process lacks."""

    def adapt(value: Any) -> Any:
        adapted = sqlite3.adapt(value, sqlite3.PrepareProtocol, value)
        return bytes(adapted) if type(adapted) is memoryview else adapted

    if isinstance(params, Mapping):
        return {name: adapt(value) for name, value in params.items()}
    return list(map(adapt, params))


def _blamed(batches: Batches, label: str) -> Batches:
    try:
        yield from batches
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the query failed on {label}: {one_line(str(error))}") from error


def _as_tuples(rows: Sequence[Any], names: list[str]) -> list[Any]:
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise InputError(f"the query has {times} columns named {name!r}; rename with AS")
    if isinstance(rows[0], Mapping):
        rows = [[row[name] for name in names] for row in rows]
    if memoryview in set(map(type, chain.from_iterable(rows))):
        rows = [[bytes(v) if type(v) is memoryview else v for v in row] for row in rows]
    return list(map(tuple, rows))


def _records(batches: Batches, *, keyed: bool) -> Iterator[list[Any]]:
    number = 1
    for names, rows in batches:
        records = map(dict, map(zip, repeat(names), rows))
        yield list(enumerate(records, number) if keyed else records)
        number += len(rows)


def _set_aside(batches: Batches) -> Batches:
    """Read now, into a temporary file.

    An unfinished query keeps SQLite's writers waiting, and works only on its connection's thread.
    """

    def again(file: IO[bytes], count: int) -> Batches:
        with file:
            file.seek(0)
            yield from (pickle.load(file) for _ in range(count))

    with ExitStack() as unless_read:
        file = unless_read.enter_context(tempfile.TemporaryFile())
        count = 0
        for batch in batches:
            file.write(pickle.dumps(batch))
            count += 1
        unless_read.pop_all()
    return again(file, count)


class Sql(FileInput):
    opens_files = True  # A database may change, which its snapshot allows for.

    def __init__(self, query: Query, keyed: bool) -> None:
        super().__init__(query.database)
        self.query = query
        self.keyed = keyed

    def reads(self, path: str) -> bool:
        database, dash, suffix = path.rpartition("-")
        return not (dash + suffix in snapshots.SIDE_FILES and os.path.exists(database))

    def read(self, source: Opened) -> Reading:
        assert source.path  # This reader is only for shares, which are read where they lie.
        check_not_replaced(source.piece, source.path, may_shrink=True)
        label = source.piece.label
        first = 1
        batches = _blamed(self.query.from_snapshot(source.path), label)
        for rows in _records(batches, keyed=self.keyed):
            yield Chunk(None, rows, numbered(f"{label}, row", first))
            first += len(rows)
