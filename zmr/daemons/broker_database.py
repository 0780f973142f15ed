"""What a broker keeps in SQLite: the fleet's key, tokens, roster, sightings and recent jobs."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import json

from zmr import home
from zmr.core.broker.sightings import Sighting
from zmr.errors import Error
from zmr.net.keys import Keys, Token, new_secret
from zmr.protocol.messages import Member, Role
from zmr.protocol.model import Address, JobId, NodeId
from zmr.protocol.status import Job

# A new fleet is founded in format 1 and then migrated, so there is one way to each later format.
_TABLES = [
    "CREATE TABLE fleet (public TEXT, secret TEXT, host TEXT, port INTEGER)",
    "CREATE TABLE tokens (role TEXT PRIMARY KEY, secret BLOB)",
    "CREATE TABLE members (key TEXT PRIMARY KEY,"
    " role TEXT, name TEXT, shares TEXT, host TEXT, port INTEGER, removed INTEGER,"
    " revision INTEGER)",
    "CREATE TABLE jobs (number INTEGER PRIMARY KEY, facts TEXT)",
]
FORMAT = 4  # Formats 2 and 3 were never released.
_FROM_FORMAT_1 = [
    "ALTER TABLE members ADD COLUMN labels TEXT NOT NULL DEFAULT '{}'",
    "ALTER TABLE members ADD COLUMN protocol INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE members ADD COLUMN version TEXT NOT NULL DEFAULT ''",
    "CREATE TABLE sightings (key TEXT PRIMARY KEY, facts TEXT)",
    "CREATE TABLE history (number INTEGER PRIMARY KEY, id TEXT UNIQUE, facts TEXT)",
    "REPLACE INTO history SELECT number, json_extract(facts, '$.id'), job_of_format_4(facts)"
    " FROM jobs ORDER BY number",
    "DROP TABLE jobs",
    f"PRAGMA user_version = {FORMAT}",
]


def _job_of_format_4(facts: str) -> str:
    """Before, a timeline was JSON within JSON, and a counter that was no number was null."""
    job = json.decode(facts)
    job["timeline"] = json.decode(job.get("timeline", "[]"))
    counters = job.get("counters", {}).items()
    job["counters"] = {name: "NaN" if amount is None else amount for name, amount in counters}
    return _as_text(job)


def _as_text(facts: object) -> str:
    return json.encode(facts).decode()


def _new_fleet() -> bytes:
    """A database with a new key and new tokens."""
    with closing(sqlite3.connect(":memory:")) as database:
        with database:
            for table in _TABLES:
                database.execute(table)
            database.execute("INSERT INTO fleet VALUES (?, ?, '', 0)", Keys.new())
            tokens = [(role, new_secret()) for role in Role]
            database.executemany("INSERT INTO tokens VALUES (?, ?)", tokens)
            database.execute("PRAGMA user_version = 1")
        _migrate(database)
        return database.serialize()


def _migrate(database: sqlite3.Connection) -> None:
    """In one transaction, which also keeps out another process that is about to do the same."""
    database.create_function("job_of_format_4", 1, _job_of_format_4)
    with database:
        database.execute("BEGIN IMMEDIATE")
        [version] = database.execute("PRAGMA user_version").fetchone()
        for statement in _FROM_FORMAT_1 if version == 1 else ():
            database.execute(statement)


def _found_if_absent(path: Path) -> None:
    """The file appears whole, so one that is there but empty can only have been damaged."""
    with home.writing_in(path.parent), home.locked(home.private(home.state())):
        if not path.exists():  # `zmr token` may found it too.
            home.write_whole(path, _new_fleet())


class StatusNews(NamedTuple):
    sightings: dict[NodeId, Sighting]
    jobs: dict[JobId, bytes]  # each as JSON
    forgotten: set[JobId]


class BrokerDatabase:
    """Opening it for the first time founds a fleet."""

    def __init__(self) -> None:
        path = home.broker() / "state.sqlite"
        _found_if_absent(path)
        try:
            self._db = sqlite3.connect(path)
            self._db.execute("PRAGMA synchronous = EXTRA")  # A commit then syncs the folder too.
            [version] = self._db.execute("PRAGMA user_version").fetchone()
            if version == 1:
                _migrate(self._db)
        except sqlite3.DatabaseError as error:
            raise Error(f"can't open {path}: {error}") from None
        if not version:
            raise Error(
                f"{path} is empty, perhaps after a power cut, so the fleet's key and roster are "
                "lost. Restore it from a backup or a standby's home, or delete it to found a new "
                "fleet, which every machine must join again"
            )
        if version > FORMAT:
            raise Error(f"{path} is from a later zmr; upgrade this one")
        if version not in (1, FORMAT):
            raise Error(f"{path} is from a zmr that was never released; open it with 0.2.0 first")

    def close(self) -> None:
        self._db.close()

    def keys(self) -> Keys:
        return Keys(*self._db.execute("SELECT public, secret FROM fleet").fetchone())

    def address(self) -> Address:
        """Where this machine's broker last listened."""
        return Address(*self._db.execute("SELECT host, port FROM fleet").fetchone())

    def listens(self, address: Address) -> None:
        with suppress(sqlite3.OperationalError), self._db:  # only a hint, for this machine
            self._db.execute("UPDATE fleet SET host = ?, port = ?", address)

    def secrets(self) -> dict[Role, bytes]:
        return {Role(role): secret for role, secret in self._db.execute("SELECT * FROM tokens")}

    def token(self, role: Role) -> Token:
        return Token(role, self.keys().public, self.secrets()[role])

    def replace_token(self, role: Role) -> None:
        with self._db:
            self._db.execute("REPLACE INTO tokens VALUES (?, ?)", (role, new_secret()))

    def members(self) -> dict[NodeId, Member]:
        rows = self._db.cursor()
        rows.row_factory = sqlite3.Row
        return {
            row["key"]: Member(
                role=Role(row["role"]),
                name=row["name"],
                shares=tuple(row["shares"].split()),
                address=Address(row["host"], row["port"]),
                removed=bool(row["removed"]),
                revision=row["revision"],
                labels=json.decode(row["labels"]),
                protocol=row["protocol"],
                version=row["version"],
            )
            for row in rows.execute("SELECT * FROM members")
        }

    def save_members(self, members: Mapping[NodeId, Member]) -> None:
        rows = [
            (
                key,
                car.role,
                car.name,
                " ".join(car.shares),
                *car.address,
                car.removed,
                car.revision,
                _as_text(car.labels),
                car.protocol,
                car.version,
            )
            for key, car in members.items()
        ]
        with self._db:
            self._db.executemany(
                "REPLACE INTO members VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows
            )

    def sightings(self) -> dict[NodeId, Sighting]:
        rows = self._db.execute("SELECT key, facts FROM sightings")
        return {key: json.decode(facts, type=Sighting) for key, facts in rows}

    def replicate(
        self, keys: Keys, secrets: Mapping[Role, bytes], members: Mapping[NodeId, Member]
    ) -> None:
        """Become a copy of another broker. The key goes last: with it, this one may serve."""
        self.save_members(members)
        with self._db:
            # What this one saw when it last served is out of date, now that the other does.
            self._db.execute("DELETE FROM sightings")
            self._db.execute("DELETE FROM history")
            self._db.executemany("REPLACE INTO tokens VALUES (?, ?)", secrets.items())
            self._db.execute("UPDATE fleet SET public = ?, secret = ?", keys)

    def jobs(self) -> list[Job]:
        rows = self._db.execute("SELECT facts FROM history ORDER BY number")
        return [json.decode(facts, type=Job) for (facts,) in rows]

    def save_status(self, news: StatusNews) -> None:
        sightings = [(key, _as_text(seen)) for key, seen in news.sightings.items()]
        jobs = [(job, facts.decode()) for job, facts in news.jobs.items()]
        with self._db:
            self._db.executemany("REPLACE INTO sightings VALUES (?, ?)", sightings)
            self._db.executemany("REPLACE INTO history (id, facts) VALUES (?, ?)", jobs)
            self._db.executemany("DELETE FROM history WHERE id = ?", zip(news.forgotten))
