"""A connection to a broker: one thread that runs the client's core for all of the caller's jobs."""

import atexit
import getpass
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Self

from msgspec import json

from zmr import home
from zmr.client.errand import Errand
from zmr.client.run import Run
from zmr.core.errands import ErrandEnded, ErrandNews, RemoveFolder
from zmr.core.faults import NoBroker
from zmr.core.owner import Feed, JobEnded, JobNews, Owner, OwnerCommand
from zmr.errors import Cancelled, ClusterError, Error, explain
from zmr.net import keys, sockets
from zmr.net.loop import Loop
from zmr.net.node_sockets import ConnectionConfig, NodeSockets
from zmr.protocol import limits
from zmr.protocol.messages import AdminAction, AdminReply, AdminRequest, Machine
from zmr.protocol.model import JobId
from zmr.protocol.status import FleetStatus
from zmr.store.blob_store import BlobStore
from zmr.text import one_line

_LOCALLY = "To run on this machine instead, pass cluster=zmr.LocalCluster(), or `zmr logout`."


def _who() -> str:
    user = str(os.getuid())
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    return one_line(f"{user}@{socket.gethostname()}", 100)


def _as_failure(error: BaseException) -> Error:
    if isinstance(error, Error):
        return error
    failure = ClusterError(f"the cluster's thread failed: {explain(error)}")
    failure.__cause__ = error
    return failure


class Cluster:
    """Where jobs run. A context manager; closing it cancels those that aren't detached."""

    def __init__(self, connection: ConnectionConfig, scratch: home.Scratch) -> None:
        self.name = _who()
        self.remote = not sockets.is_local(connection.host)
        self.changed = threading.Condition()  # guards and announces everything that callers read
        self.slots = 0
        self.closed = False
        self.failure: Error | None = None  # what closed it, if its caller didn't
        self._scratch = scratch
        self._loop = Loop()
        self._store = BlobStore(scratch.path / "client")
        hello = keys.hello(connection.token, Machine(self.name))
        self._core = Owner(hello, self._store, compress=self.remote)
        self._core.transfers.shares_disk = not self.remote
        self._sockets = NodeSockets(self._loop, connection, self._core)
        self._numbers = count()
        self._questions: dict[int, tuple[float, Future[bytes]]] = {}  # guarded by `changed`
        self._runs: dict[str, Run] = {}
        self._errands: dict[int, Errand] = {}  # guarded by `changed`, by id
        self._submitted: set[JobId] = set()  # those that the core has been given
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._run, name="zmr", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    @property
    def refused(self) -> bool:
        return bool(self._core.session.refusal)

    @property
    def answering(self) -> bool:
        return not self._sockets.uplink.is_silent(self._loop.now)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        atexit.unregister(self.close)
        self._call(lambda: None, closing=True)
        self._thread.join()

    def ask(self, action: AdminAction, name: str = "", share: str = "") -> bytes:
        """Put a question to the broker, or give it an order."""
        number = next(self._numbers)
        reply = Future[bytes]()
        with self.changed:
            self._require_open()
            self._questions[number] = self._loop.now, reply
            question = AdminRequest(
                number=number, action=action, name=one_line(name, 100), share=one_line(share, 100)
            )
            self._call(partial(self._core.ask, question))
        return reply.result()

    def status(self, job: str = "") -> FleetStatus:
        return json.decode(self.ask(AdminAction.STATUS, job), type=FleetStatus)

    def folder(self, job: str) -> Path:
        return self._store.root / job

    def adopt(self, run: Run) -> None:
        with self.changed:
            self._require_open()
            self._runs[run.id] = run

    def feed(self, run: Run, feed: Feed | None) -> None:
        self._call(partial(self._feed, run, feed))

    def end(self, run: Run, error: Error) -> None:
        self._call(partial(self._end, run, error))

    def begin_so_far(self, run: Run, *, of: Run) -> None:
        self.adopt(run)
        self._call(partial(self._begin_so_far, run, of))

    def begin_errand(self, errand: Errand) -> None:
        with self.changed:
            self._require_open()
            self._errands[id(errand)] = errand
            self._call(partial(self._begin_errand, errand))

    def withdraw(self, errand: Errand) -> None:
        self._call(partial(self._core.errands.end, id(errand), Cancelled()))

    def _begin_so_far(self, run: Run, of: Run) -> None:
        if of.id in self._core.jobs:  # If not, its caller takes that job's end instead.
            self._submitted.add(run.id)
            self._core.submit_so_far(run.id, of=of.id, now=self._loop.now)

    def _begin_errand(self, errand: Errand) -> None:
        self._core.errands.begin(
            id(errand),
            errand.question,
            patience=errand.patience,
            bundle=errand.bundle,
            now=self._loop.now,
        )

    def _call(self, action: Callable[[], object], *, closing: bool = False) -> None:
        """Have the cluster's thread do something, since only that may touch the core."""
        with self.changed:
            if not self.closed:
                self.closed = closing
                self._loop.call(action)

    def _feed(self, run: Run, feed: Feed | None) -> None:
        # A job goes to the core with its first feed, so that a small one takes a single report.
        if run.id in self._runs and run.id not in self._submitted:
            self._submitted.add(run.id)
            self._core.submit(run.id, run.spec, shared_paths=run.shared_paths, now=self._loop.now)
        if feed:
            self._core.feed(run.id, feed)

    def _end(self, run: Run, error: Error) -> None:
        self._feed(run, None)
        self._core.end(run.id, error)

    def _require_open(self) -> None:
        if self.failure:
            raise ClusterError(f"this cluster is closed, since {self.failure}")
        if self.closed or os.getpid() != self._pid:
            raise ClusterError("this cluster is closed, or belongs to another process")

    def _check(self) -> None:
        """Raise an `Error` if no job can succeed any more."""

    def _release(self) -> None:
        self._scratch.close()

    def _run(self) -> None:
        try:
            while not self.closed:
                self._carry_out(self._core.step(self._loop.now))
                self._check()
                self._give_up_questions()
                self._loop.turn()
            self._loop.turn(0)
        except BaseException as error:
            self.failure = _as_failure(error)
        end = self.failure or Cancelled("the job's cluster was closed")
        with suppress(BaseException):  # What killed the loop may well spoil its goodbye too.
            for job in list(self._core.jobs):
                self._core.end(job, end)
            self._carry_out(self._core.step(self._loop.now))
        self._wake_everyone(end)
        with ExitStack() as stack:
            stack.callback(self._release)
            stack.callback(self._loop.close)
            self._sockets.close()

    def _wake_everyone(self, end: Error) -> None:
        """Nothing here may fail, for no other thread would ever end these waits."""
        with self.changed:
            self.closed = True
            for job in self._runs.values():
                job.conclude(end, [])
            closed = self.failure or ClusterError("the cluster was closed")
            for _, reply in self._questions.values():
                reply.set_exception(closed)
            for errand in self._errands.values():
                errand.conclude(closed, [])
            self.changed.notify_all()

    def _give_up_questions(self) -> None:
        with self.changed:
            for number, (since, reply) in list(self._questions.items()):
                wait = limits.BROKER_PATIENCE
                if error := self._core.without_broker(since=since, wait=wait, now=self._loop.now):
                    del self._questions[number]
                    self._core.questions.pop(number, None)
                    reply.set_exception(self._with_advice(error))

    def _with_advice(self, error: Error, *more: str) -> Error:
        if not isinstance(error, NoBroker):
            return error
        advice = [self._sockets.advice(), *more] if self.remote else []
        return ClusterError(" ".join([str(error), *advice]))

    def _answer(self, answer: AdminReply) -> None:
        with self.changed:
            _, reply = self._questions.pop(answer.number, (0, Future[bytes]()))
        if answer.error:
            reply.set_exception(Error(answer.error))
        else:
            reply.set_result(answer.body)

    def _carry_out(self, commands: list[OwnerCommand]) -> None:
        news = [command for command in commands if isinstance(command, JobNews | JobEnded)]
        for command in commands:
            if isinstance(command, AdminReply):
                self._answer(command)
            elif isinstance(command, ErrandNews | ErrandEnded):
                self._follow_errand(command)
            elif isinstance(command, RemoveFolder):
                home.remove(self.folder(command.job))
            elif not isinstance(command, JobNews | JobEnded):
                self._sockets.carry_out(command)
        self._sockets.flush()
        if news or self.slots != self._core.slots:
            with self.changed:
                wake = self.slots != self._core.slots
                self.slots = self._core.slots
                for item in news:
                    if isinstance(item, JobNews):
                        wake |= self._runs[item.status.job].inform(item)
                    else:
                        wake = True
                        self._conclude(item)
                if wake:
                    self.changed.notify_all()

    def _follow_errand(self, news: ErrandNews | ErrandEnded) -> None:
        with self.changed:
            if isinstance(news, ErrandNews):
                self._errands[news.errand].news = news.reply
                return
            end = self._with_advice(news.end) if isinstance(news.end, Error) else news.end
            self._errands.pop(news.errand).conclude(end, news.results)
            self.changed.notify_all()

    def _conclude(self, ended: JobEnded) -> None:
        end = ended.end
        if isinstance(end, Error):
            end = self._with_advice(end, _LOCALLY)
        self._runs[ended.job].conclude(end, ended.results)
        del self._runs[ended.job]
        self._submitted.remove(ended.job)
        home.remove(self.folder(ended.job))
