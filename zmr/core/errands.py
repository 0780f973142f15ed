"""A client's questions to the keeper. Each is asked again and again, until it has a final reply.

Two kinds move blobs. A job to keep comes with its bundle, which the keeper fetches from here. A
reply with an answer leaves the client to fetch that. If the fetch fails, the keeper may have
restarted or made a later answer, so the question is asked afresh.
"""

from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from zmr.core.faults import NoBroker, error_for
from zmr.core.session import Session
from zmr.core.transfer import Arrival, Transfers
from zmr.errors import ClusterError, Error
from zmr.protocol import limits, mail
from zmr.protocol.commands import SendToBroker
from zmr.protocol.mail import Answer, Question, Reply
from zmr.protocol.messages import Forwarded, Mail
from zmr.protocol.model import Cause, JobId, LocalBlob, Peer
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
class _Errand:
    question: Question
    patience: float  # seconds for which the keeper may be silent
    heard_at: float
    due: float = 0
    bundle: LocalBlob | None = None
    folder: JobId = ""
    fetching: Reply | None = None  # the reply whose answer is on its way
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
            if errand.question.number != reply.number or errand.fetching:
                continue
            errand.heard_at = now
            if not reply.final:
                self._commands.append(ErrandNews(name, reply))
            elif reply.fault:
                self.end(name, error_for(reply.fault, worker=reply.worker))
            elif reply.answer and reply.answer.sources:
                self._fetch(name, reply, keeper=forwarded.sender, now=now)
            else:
                self.end(name, reply)

    def _fetch(self, name: int, reply: Reply, *, keeper: Peer, now: float) -> None:
        assert reply.answer
        errand = self.open[name]
        folder = reply.answer.job
        if errand.folder != folder:
            self._drop_blobs(errand)  # What it had of an earlier answer is of no use.
        if not errand.folder and folder in self._store.jobs:
            return  # Another thread is fetching the same, and takes the files. This one is next.
        errand.folder = folder
        errand.fetching = reply
        self._store.open(folder)
        for source in reply.answer.sources:
            if not self._store.get(folder, source.blob.digest):
                self._transfers.want(folder, source, keeper, now)
        self._end_if_fetched(name, reply, reply.answer)

    def take(self, arrival: Arrival, now: float) -> None:
        for name, errand in list(self.open.items()):
            reply = errand.fetching
            if errand.folder != arrival.job or not (reply and reply.answer):
                continue
            if (fault := arrival.fault) is None:
                self._end_if_fetched(name, reply, reply.answer)
            elif fault.cause is Cause.UNFIT:
                self.end(name, ClusterError(f"this machine can't store the result: {fault.error}"))
            else:
                self._ask_afresh(name, damaged=fault.cause is Cause.DAMAGED, now=now)

    def _end_if_fetched(self, name: int, reply: Reply, answer: Answer) -> None:
        found = [self._store.get(answer.job, source.blob.digest) for source in answer.sources]
        if all(found):
            self.end(name, reply, list(filter(None, found)))

    def _ask_afresh(self, name: int, *, damaged: bool, now: float) -> None:
        errand = self.open[name]
        is_fruitless = not damaged and not self._transfers.received.get(errand.folder)
        errand.fruitless = errand.fruitless + 1 if is_fruitless else 0
        if errand.fruitless >= _FRUITLESS_FETCHES:
            why = "each must be able to connect to the other (try `zmr doctor`)"
            self.end(name, ClusterError(f"this client can't fetch from the keeper; {why}"))
            return
        self._transfers.drop(errand.folder)
        errand.fetching = None
        errand.heard_at = now
        errand.question = replace(errand.question, number=next(self._numbers), damaged=damaged)

    def step(self, now: float) -> list[ErrandCommand]:
        welcome = self._session.welcome
        for name, errand in list(self.open.items()):
            if errand.fetching:
                continue
            if error := self._why_give_up(errand, now):
                self.end(name, error)
            elif welcome and welcome.keeper and now >= errand.due:
                errand.due = now + limits.HEARTBEAT_DUE
                if errand.bundle:
                    errand.question.bundle = self._transfers.offer(
                        errand.folder, errand.bundle.blob, reader=welcome.keeper
                    )
                body = msgpack.encode(errand.question)
                self._commands.append(SendToBroker(Mail(session=self._session.id, body=body)))
        commands = self._commands
        self._commands = []
        return commands

    def _why_give_up(self, errand: _Errand, now: float) -> Error | None:
        session = self._session
        if session.refusal:
            return ClusterError(f"the broker refused this client: {session.refusal}")
        if now - errand.heard_at <= errand.patience:
            return None
        if not session.welcome or now - session.heard > limits.SEARCH:
            return NoBroker(f"no broker answered in {errand.patience:g} s.")
        if not session.welcome.keeper:
            return ClusterError(
                "a standby is serving, and detached jobs are kept on the first broker's car; "
                "try again when that is back"
            )
        return ClusterError(
            f"the keeper didn't answer in {errand.patience:g} s; see the broker's log"
        )
