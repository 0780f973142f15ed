"""Decide when the broker stores what the status must still know after a restart.

A machine that comes or goes, and a job that begins or ends, are stored within a second. What merely
goes on is stored seldom, to spare the flash memory of the broker's car.
"""

from collections.abc import Callable

from msgspec import json

from zmr.core.broker.broker import Broker
from zmr.daemons.broker_database import BrokerDatabase, StatusNews
from zmr.protocol.model import JobId, NodeId

_WHILE_BUSY = 10.0  # seconds
_WHILE_IDLE = 60.0


class StatusSaver:
    def __init__(self, core: Broker, database: BrokerDatabase, *, now: float) -> None:
        """It first gives the core what is stored."""
        self._core = core
        self._sightings = database.sightings()  # of those that went away, as they are stored
        self._here: set[NodeId] = set()  # those that are stored as being here
        self._saved_all_at = now
        jobs = database.jobs()
        self._jobs: set[JobId] = {job.id for job in jobs}
        core.members.sightings |= self._sightings
        core.state.history.restore(jobs, now)

    def save(self, write: Callable[[StatusNews], str], *, now: float, closing: bool) -> None:
        """`write` gives a reason if it fails. The same is then tried next time."""
        state = self._core.state
        members = state.members
        history = state.history
        running = {job.id for job in state.jobs.values() if job.is_listed}
        listed = running | history.entries.keys()
        period = _WHILE_BUSY if running else _WHILE_IDLE
        saves_all = closing or now - self._saved_all_at > period or bool(running - self._jobs)

        sightings = {
            key: seen for key, seen in members.sightings.items() if seen != self._sightings.get(key)
        }
        here = set(members.here)
        # One that has gone and come back since the last time counts as a newcomer.
        newcomers = here - (self._here - sightings.keys())
        sightings |= {key: members.sighting_now(key) for key in (here if saves_all else newcomers)}
        ended = history.entries.items()
        jobs = {job: entry.whole for job, entry in ended if job in history.unsaved}
        if saves_all:
            jobs |= {job.id: json.encode(job) for job in self._core.status.to_store(now)}

        news = StatusNews(sightings=sightings, jobs=jobs, forgotten=self._jobs - listed)
        if not any(news) or write(news):
            return
        self._sightings = dict(members.sightings)
        self._here = here
        self._jobs = listed
        history.unsaved.clear()
        if saves_all:
            self._saved_all_at = now
