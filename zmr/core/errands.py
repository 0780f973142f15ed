"""A client's questions to the keeper. Each is asked again and again, until it has a final reply.

Two kinds move blobs. A job to keep comes with its bundle, which the keeper fetches from here. A
reply with an answer leaves the client to fetch that. While that fetch is stalled, the question is
repeated, so that a keeper that has restarted can take over at once. If the fetch fails, the keeper
may have made a later answer, so the question is asked afresh.
"""

import math
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from zmr.core.faults import error_for, not_served
from zmr.core.session import Session
from zmr.core.transfer import NO_WAY, Arrival, Transfers
from zmr.errors import ClusterError, Error
from zmr.protocol import limits, mail
from zmr.protocol.commands import SendToBroker
from zmr.protocol.mail import Answer, Question, Reply
from zmr.protocol.messages import Forwarded, Mail
from zmr.protocol.model import Cause, JobId, LocalBlob, NodeId, Peer
from zmr.store.blob_store import BlobStore
from zmr.store.blobs import NoRoom

_FRUITLESS_FETCHES = 3  # in a row, from a keeper that answers


class ErrandNews(NamedTuple):
    errand: int
    reply: Reply


class ErrandEnded(NamedTuple):
    errand: int
    end: Reply | Error
    results: list[LocalBlob]


class RemoveFolder(NamedTuple):
    """Of the store. Any results in it must have been moved out first."""

    job: JobId


ErrandCommand = SendToBroker | ErrandNews | ErrandEnded | RemoveFolder


@dataclass(kw_only=True)
class _Fetch:
    """An answer that is on its way."""

    reply: Reply
    answer: Answer
    keeper: Peer
    received: int = 0  # bytes, when it was last looked at


@dataclass(kw_only=True)
class _Errand:
    question: Question
    patience: float  # seconds for which the keeper may be silent
    heard_at: float
    asked_at: float = -math.inf
    bundle: LocalBlob | None = None
    folder: JobId = ""
    fetch: _Fetch | None = None
    fruitless: int = 0


class Errands:
    def __init__(self, session: Session, store: BlobStore, transfers: Transfers) -> None:
        self.open: dict[int, _Errand] = {}
        self._session = session
        self._store = store
        self._transfers = transfers
        self._numbers = count()
        self._commands: list[ErrandCommand] = []

    def begin(
        self,
        name: int,
        question: Question,
        *,
        patience: float,
        bundle: LocalBlob | None = None,
        now: float,
    ) -> None:
        question.number = next(self._numbers)
        errand = _Errand(question=question, patience=patience, heard_at=now, bundle=bundle)
        self.open[name] = errand
        if bundle:
            errand.folder = question.job
            self._store.open(errand.folder)
            try:
                self._store.put(errand.folder, bundle)
            except NoRoom as error:
                self.end(name, ClusterError(str(error)))

    def end(self, name: int, end: Reply | Error, results: list[LocalBlob] | None = None) -> None:
        if errand := self.open.pop(name, None):
            self._commands.append(ErrandEnded(name, end, results or []))
            self._drop_blobs(errand)

    def _drop_blobs(self, errand: _Errand) -> None:
        if errand.folder:
            self._transfers.drop(errand.folder)
            self._store.drop(errand.folder)
            self._commands.append(RemoveFolder(errand.folder))
        errand.folder = ""

    def hear(self, forwarded: Forwarded, now: float) -> None:
        if (reply := mail.read(forwarded.body, Reply)) is None:
            return
        for name, errand in list(self.open.items()):
            if errand.question.number != reply.number:
                continue
            if errand.fetch and errand.fetch.reply.life == reply.life:
                continue
            if errand.fetch:
                self._transfers.note_restart(errand.fetch.keeper.id, now)
                self._stop_fetching(errand)
            errand.heard_at = now
            if not reply.final:
                self._commands.append(ErrandNews(name, reply))
            elif reply.fault:
                self.end(name, error_for(reply.fault, worker=reply.worker))
            elif reply.answer and reply.answer.sources:
                fetch = _Fetch(reply=reply, answer=reply.answer, keeper=forwarded.sender)
                self._begin_fetch(name, fetch, now)
            else:
                self.end(name, reply)

    def _begin_fetch(self, name: int, fetch: _Fetch, now: float) -> None:
        errand = self.open[name]
        folder = fetch.answer.job
        if errand.folder != folder:
            self._drop_blobs(errand)  # What it had of an earlier answer is of no use.
        for other in self.open.values():
            if other.folder == folder and other.fetch:
                return  # Another thread takes these files. This one is next.
            if other.folder == folder:
                other.folder = ""  # It was cut short, and may now be waiting for a car.
        errand.folder = folder
        errand.fetch = fetch
        errand.asked_at = now
        self._store.open(folder)
        for source in fetch.answer.sources:
            if not self._store.get(folder, source.blob.digest):
                self._transfers.want(folder, source, fetch.keeper, now)
        self._end_if_fetched(name, fetch)

    def _stop_fetching(self, errand: _Errand) -> None:
        """What has come stays, in case the next answer is the same."""
        self._transfers.drop(errand.folder)
        errand.fetch = None

    def take(self, arrival: Arrival, now: float) -> None:
        for name, errand in list(self.open.items()):
            if errand.folder != arrival.job or not errand.fetch:
                continue
            if (fault := arrival.fault) is None:
                self._end_if_fetched(name, errand.fetch)
            elif fault.cause is Cause.UNFIT:
                self.end(name, ClusterError(f"this machine can't store the result: {fault.error}"))
            else:
                self._ask_afresh(name, damaged=fault.cause is Cause.DAMAGED, now=now)

    def _end_if_fetched(self, name: int, fetch: _Fetch) -> None:
        wanted = [source.blob for source in fetch.answer.sources]
        if results := self._store.get_all(fetch.answer.job, wanted):
            self.end(name, fetch.reply, results)

    def _ask_afresh(self, name: int, *, damaged: bool, now: float) -> None:
        errand = self.open[name]
        is_fruitless = not damaged and not self._transfers.received.get(errand.folder)
        errand.fruitless = errand.fruitless + 1 if is_fruitless else 0
        if errand.fruitless >= _FRUITLESS_FETCHES:
            error = f"this client can't fetch from the keeper{NO_WAY}"
            self.end(name, ClusterError(error))
            return
        self._stop_fetching(errand)
        errand.heard_at = now
        errand.question = replace(errand.question, number=next(self._numbers), damaged=damaged)

    def step(self, now: float) -> list[ErrandCommand]:
        session = self._session
        welcome = session.welcome if session.may_speak else None
        for name, errand in list(self.open.items()):
            if not errand.fetch and (error := self._why_give_up(errand, now)):
                self.end(name, error)
            elif welcome and welcome.keeper and self._is_due(errand, now):
                errand.asked_at = now
                if not (errand.fetch and self._has_moved(errand.fetch)):
                    self._ask(errand, keeper=welcome.keeper)
        commands = self._commands
        self._commands = []
        return commands

    def _is_due(self, errand: _Errand, now: float) -> bool:
        is_new = errand.asked_at == -math.inf
        return is_new or self._session.may_repeat(said_at=errand.asked_at, now=now)

    def _has_moved(self, fetch: _Fetch) -> bool:
        """Since the last call."""
        before = fetch.received
        fetch.received = self._transfers.received.get(fetch.answer.job, 0)
        return fetch.received != before

    def _ask(self, errand: _Errand, *, keeper: NodeId) -> None:
        if errand.bundle:
            blob = errand.bundle.blob
            errand.question.bundle = self._transfers.offer(errand.folder, blob, reader=keeper)
        body = msgpack.encode(errand.question)
        self._commands.append(SendToBroker(Mail(session=self._session.id, body=body)))

    def _why_give_up(self, errand: _Errand, now: float) -> Error | None:
        session = self._session
        is_silent = session.is_silent_for(limits.SEARCH, now)
        if session.welcome and not session.may_speak and not is_silent:
            errand.heard_at = now  # The question or its reply may be on its way.
        patience = errand.patience + session.uplink.leeway
        if not session.refusal and now - errand.heard_at <= patience:
            return None
        if session.refusal or not session.welcome or is_silent:
            return not_served(session.refusal, waited=errand.patience)
        if not session.welcome.keeper:
            return ClusterError(
                "a standby is serving, and detached jobs are kept on the first broker's car; "
                "try again when that is back"
            )
        return ClusterError(
            f"the keeper didn't answer in {errand.patience:g} s; see the broker's log"
        )
