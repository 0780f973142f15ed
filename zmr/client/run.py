"""One job as its caller's process knows it, and the one place where the caller waits."""

import secrets
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping

from zmr.caller import logs
from zmr.client.progress import Bars, Standing
from zmr.client.result import Outputs
from zmr.core.owner import JobNews
from zmr.data.codec import Codec
from zmr.errors import ClusterError, Error, explain
from zmr.protocol import limits
from zmr.protocol.messages import LOG, JobStatus, Printed, Summary
from zmr.protocol.model import JobSpec, LocalBlob
from zmr.text import one_line, printable


class Run:
    """Its backend writes it, and its feeder and its `Job` read it. `changed` guards it."""

    def __init__(
        self,
        spec: JobSpec,
        *,
        shared_paths: Mapping[int, str],
        codec: Codec,
        bars: Bars,
        changed: threading.Condition,
        answering: Callable[[], bool],
    ) -> None:
        self.id = secrets.token_hex(5)
        self.spec = spec
        self.shared_paths = shared_paths
        self.bars = bars
        self.status = JobStatus(job=self.id)
        self.fully_fed = False
        self.end: Summary | BaseException | None = None
        self.outputs: Outputs | None = None
        self._codec = codec
        self._changed = changed
        self._answering = answering
        self._printed: deque[Printed] = deque()

    @property
    def ended(self) -> bool:
        return self.end is not None

    def sibling(self) -> "Run":
        """For another job with the same program."""
        return Run(
            self.spec,
            shared_paths={},
            codec=self._codec,
            bars=self.bars,
            changed=self._changed,
            answering=self._answering,
        )

    def inform(self, news: JobNews) -> bool:
        """True if whoever waits should look."""
        self.status = news.status
        self._printed += news.printed
        return bool(news.printed) or not self.fully_fed

    def conclude(self, end: Summary | BaseException, results: list[LocalBlob]) -> None:
        if self.end is not None:
            return
        try:
            self.outputs = Outputs(results, self._codec)
            self.end = end
        except (OSError, Error) as error:
            self.end = ClusterError(f"this machine can't store the result: {explain(error)}")

    def wait_until(self, ready: Callable[[], bool], timeout: float | None = None) -> None:
        """Also until the job ends. Meanwhile, show what its tasks print."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            left = limits.TICK if deadline is None else deadline - time.monotonic()
            with self._changed:
                self._changed.wait_for(
                    lambda: self.ended or self._printed or ready(), min(left, limits.TICK)
                )
                printed = self._printed
                self._printed = deque()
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

    def _standing(self) -> Standing:
        status = self.status
        cars = status.answered
        counts = {"cars": cars} if cars.total else {}
        # A car that has yet to come may bring any number of maps.
        knows_all_maps = self.fully_fed and cars.done == cars.total
        return Standing(
            counts=counts | {"map": status.maps, "reduce": status.reduces},
            growing="" if knows_all_maps else "map",
            waiting=status.waiting if self._answering() else "the broker",
        )


def _show(printed: Printed) -> None:
    if printed.stream == LOG:
        logs.handle(printed.text, printed.worker)
        return
    lines = printable(printed.text).removesuffix("\n").split("\n")
    if stream := sys.stdout if printed.stream == 1 else sys.stderr:
        text = "".join(f"[{one_line(printed.worker)}] {line}\n" for line in lines)
        encoding = getattr(stream, "encoding", None) or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding), end="", file=stream, flush=True)
