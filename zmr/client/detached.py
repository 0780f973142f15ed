"""`detach=True` and `zmr.attach`: jobs whose owner is the keeper."""

import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from zmr import home
from zmr.client import default, fleet, namesakes
from zmr.client.call import Call
from zmr.client.cluster import Cluster
from zmr.client.errand import Errand
from zmr.client.job import Job
from zmr.client.options import Options
from zmr.client.progress import Bars, Standing
from zmr.client.result import Outputs, Result
from zmr.core import bundles
from zmr.core.owner import Feed
from zmr.data.codec import Codec
from zmr.errors import Cancelled, ClusterError, Error, FileChanged
from zmr.protocol import limits
from zmr.protocol.mail import JobDescription, Question, Reply, Request
from zmr.protocol.messages import JobState, Summary
from zmr.protocol.model import JobSpec
from zmr.store.blobs import Damaged, NoRoom
from zmr.text import one_line


def hand_over(call: Call, cluster: Cluster) -> Job:
    """Return once the keeper has all of the job on its disk."""
    job = secrets.token_hex(5)
    folder = cluster.folder(job)
    try:
        splits = list(call.splits(slots=limits.DETACHED_SLOTS, folder=folder))
        feed = Feed(
            reducers=call.options.reducers or limits.DETACHED_REDUCERS,
            program=[call.program, *call.packer.supplement()],
            splits=splits,
            last=True,
        )
        bundle, index_size = bundles.pack(feed)
        codec = call.packer.codec
        description = JobDescription(
            spec=call.spec,
            reducers=feed.reducers,
            program=[local.blob for local in feed.program],
            index_size=index_size,
            shared_paths=call.shared_paths,
            own=list(map(namesakes.name_of, codec.own)),
            modules=sorted(codec.modules),
        )
        question = Question(request=Request.KEEP, job=job, description=description)
        errand = Errand(question=question, patience=limits.LEASE, bundle=bundle)
        _run(errand, cluster, bars=Bars(call.options.progress))
    except NoRoom as error:
        raise ClusterError(str(error)) from None
    except Damaged:
        raise FileChanged.named("an input") from None
    finally:
        home.remove(folder)
    return AttachedJob(
        job, call.spec, cluster=cluster, codec=lambda: codec, progress=call.options.progress
    )


def attach(name_or_id: str, cluster: Cluster | None = None, *, allow: Iterable[Any] = ()) -> Job:
    """The `Job` of a detached job, from any client of its fleet.

    This never runs code that it fetched. So the script's own classes in a result are rebuilt from
    this caller's classes of the same names, and the job's `allow=` must be given here again.
    """
    if not isinstance(name_or_id, str):
        raise TypeError(f"a job's name or id is text, not {name_or_id!r}")
    allowed = Options(allow=allow).allow  # type: ignore[arg-type]
    if cluster is None:
        cluster = default.cluster() if fleet.given() else fleet.connect()
    if not (isinstance(cluster, Cluster) and cluster.remote):
        raise ValueError("only a fleet keeps detached jobs, so cluster= must be from zmr.connect")
    question = Question(request=Request.DESCRIBE, name=one_line(name_or_id)[:200])
    reply = _run(Errand(question=question, patience=limits.KEEPER_PATIENCE), cluster)
    assert reply.description
    codec = partial(namesakes.NamesakeCodec, reply.description, allow=allowed)
    return AttachedJob(reply.job, reply.description.spec, cluster=cluster, codec=codec)


class AttachedJob(Job):
    """It holds nothing, so each call asks the keeper. Ctrl-C ends only the wait."""

    def __init__(
        self,
        job: str,
        spec: JobSpec,
        *,
        cluster: Cluster,
        codec: Callable[[], Codec],
        progress: bool | None = None,
    ) -> None:
        self.id = job
        self._spec = spec
        self._cluster = cluster
        self._codec = codec
        self._progress = progress

    def __repr__(self) -> str:
        return f"<zmr.Job {self.id} {self._spec.name!r}, detached>"

    def status(self) -> str:
        return self._ask(Request.STATUS).state.value

    def cancel(self) -> None:
        self._ask(Request.CANCEL)

    def result(self, timeout: float | None = None) -> Result:
        outputs, summary = self._fetch(Request.RESULT, timeout)
        return outputs.load(summary)

    def stream(self) -> Iterator[tuple[Any, Any]]:
        outputs, _ = self._fetch(Request.RESULT, None)
        yield from outputs.stream()

    def so_far(self, timeout: float | None = None) -> Result:
        outputs, summary = self._fetch(Request.SO_FAR, timeout)
        return outputs.load(summary)

    def refresh(self) -> None:
        if not self._spec.shares:
            raise ValueError("this job reads no fleet:// path, so there is nothing to refresh")
        if self._ask(Request.REFRESH).state is JobState.CANCELLED:
            raise self._cancelled()

    def _ask(self, request: Request) -> Reply:
        question = Question(request=request, job=self.id)
        return _run(Errand(question=question, patience=limits.KEEPER_PATIENCE), self._cluster)

    def _fetch(self, request: Request, timeout: float | None) -> tuple[Outputs, Summary]:
        """The broker's car may be off for days, and these wait for that too."""
        question = Question(request=request, job=self.id)
        errand = Errand(question=question, patience=math.inf, codec=self._codec())
        reply = _run(errand, self._cluster, timeout=timeout, bars=Bars(self._progress))
        if reply.answer is None:
            raise self._cancelled()
        assert errand.outputs
        return errand.outputs, reply.answer.summary

    def _cancelled(self) -> Cancelled:
        return Cancelled(f"job {self.id} was cancelled, or the fleet has lost its keeper's disk")


def _run(
    errand: Errand, cluster: Cluster, *, timeout: float | None = None, bars: Bars | None = None
) -> Reply:
    def standing() -> Standing:
        news = errand.news
        if not cluster.answering:
            return Standing(counts={}, waiting="the broker")
        if news is None or errand.bundle:
            return Standing(counts={}, waiting="the keeper")
        return Standing(counts={"cars": news.cars} if news.cars.total else {}, waiting=news.waiting)

    deadline = math.inf if timeout is None else time.monotonic() + timeout
    bars = bars or Bars(False)
    cluster.begin_errand(errand)
    try:
        while errand.end is None:
            if (left := deadline - time.monotonic()) <= 0:
                waiting = standing().waiting
                state = f"waiting for {one_line(waiting)}" if waiting else "running"
                raise TimeoutError(f"job {errand.question.job} is still {state}")
            with cluster.changed:
                cluster.changed.wait_for(lambda: errand.end, min(left, limits.TICK))
            bars.draw(standing)
    finally:
        bars.clear()
        cluster.withdraw(errand)
    if isinstance(errand.end, Error):
        raise errand.end
    return errand.end
