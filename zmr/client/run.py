"""One job as its caller's process knows it, and the one place where the caller waits."""

import secrets
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from zmr.caller import logs
from zmr.client.progress import Bars, Standing
from zmr.client.result import Listing, Outputs
from zmr.core.owner import News
from zmr.data.codec import Codec
from zmr.errors import ClusterError, Error, explain
from zmr.protocol import limits
from zmr.protocol.messages import LOG, JobStatus, Printed, Summary
from zmr.protocol.model import JobSpec, LocalBlob, NodeId
from zmr.store import blobs
from zmr.text import one_line, printable

if TYPE_CHECKING:
    from zmr.client.cluster import Cluster
    from zmr.client.dask import DaskBackend


class Run:
    """What the cluster's thread, the feeder and the caller share. `cluster.changed` guards it."""

    def __init__(
        self, cluster: "Cluster | DaskBackend", spec: JobSpec, codec: Codec, bars: Bars
    ) -> None:
        self.id = secrets.token_hex(5)
        self.spec = spec
        self.bars = bars
        self.offered = self.planned = False
        self.splits = self.reducers = 0
        self.update = JobStatus(self.id)
        self.cars: dict[NodeId, str] = {}
        self.missing: set[NodeId] = set()
        self.surveys: deque[tuple[NodeId, bytes]] = deque()
        self.listings: dict[NodeId, Listing] = {}
        self.end: Summary | BaseException | None = None
        self.outputs: Outputs | None = None
        self._cluster = cluster
        self._codec = codec
        self._printed: deque[Printed] = deque()

    @property
    def ended(self) -> bool:
        return self.end is not None

    def inform(self, news: News) -> bool:
        """True if whoever waits should look."""
        self.update = news.update
        self._printed += news.printed
        if checkpoint := news.update.checkpoint:
            self.cars = self.cars | checkpoint.cars
            self.missing = self.missing | set(checkpoint.missing)
        for car, held in news.surveys.items():
            self.surveys.append((car, blobs.read_all(held)))
        return bool(news.printed) or not self.planned

    def conclude(self, end: Summary | BaseException, results: list[LocalBlob]) -> None:
        if self.end is not None:
            return
        try:
            self.outputs = Outputs(results, self._codec)
            self.end = end
        except (OSError, Error) as error:
            self.end = ClusterError(f"this machine can't store the result: {explain(error)}")

    def fail(self, error: BaseException) -> None:
        told = error if isinstance(error, Error) else Error(repr(error))
        with self._cluster.changed:
            self.conclude(error, [])
            self._cluster.changed.notify_all()
        self._cluster.offer(self.id, self.spec, lambda core: core.end(self.id, told))

    def _standing(self) -> Standing:
        update = self.update
        waiting = update.waiting if self._cluster.answering else "the broker"
        return Standing(
            update.mapped, self.splits, self.planned, update.reduced, self.reducers, waiting
        )

    def wait_until(self, ready: Callable[[], bool], timeout: float | None = None) -> None:
        """Also until the job ends. Meanwhile, show what its tasks print."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            left = limits.TICK if deadline is None else deadline - time.monotonic()
            with self._cluster.changed:
                self._cluster.changed.wait_for(
                    lambda: self.ended or self._printed or ready(), min(left, limits.TICK)
                )
                printed, self._printed = self._printed, deque()
                over = self.ended or ready()
            for each in printed:
                self.bars.clear()
                _show(each)
            if not self.ended:
                self.bars.draw(self._standing)
            if over:
                return
            if left <= 0:
                raise TimeoutError(f"job {self.id} is still running")


def _show(printed: Printed) -> None:
    if printed.stream == LOG:
        logs.handle(printed.text, printed.worker)
        return
    lines = printable(printed.text).removesuffix("\n").split("\n")
    if stream := sys.stdout if printed.stream == 1 else sys.stderr:
        text = "".join(f"[{one_line(printed.worker)}] {line}\n" for line in lines)
        encoding = getattr(stream, "encoding", None) or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding), end="", file=stream, flush=True)
