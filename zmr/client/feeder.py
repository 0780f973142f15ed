"""Give a job its splits, only a little ahead of the maps."""

from time import perf_counter

from zmr import home
from zmr.client.backend import Backend, fail
from zmr.client.call import Call
from zmr.client.run import Run
from zmr.core.feed_window import FeedWindow
from zmr.core.owner import Feed
from zmr.errors import Cancelled, ClusterError
from zmr.inputs.items import Items
from zmr.protocol import limits
from zmr.protocol.model import LocalBlob, Split
from zmr.store.blobs import NoRoom

_FEED_EVERY = 0.002  # seconds; splits that are made faster than this go together


class Feeder:
    def __init__(
        self,
        run: Run,
        *,
        backend: Backend,
        call: Call,
    ) -> None:
        self._run = run
        self._backend = backend
        self._call = call
        self._window = FeedWindow()
        self._slots = 0  # when the job was planned
        self._fed_at = perf_counter()
        # These two have yet to be fed.
        self._program = [call.program]
        self._splits: list[tuple[Split, LocalBlob]] = []

    def run(self) -> None:
        """Whatever goes wrong ends the job."""
        try:
            self._feed_all()
        except NoRoom as error:
            fail(self._run, ClusterError(str(error)), backend=self._backend)
        except Exception as error:
            fail(self._run, error, backend=self._backend)
        except BaseException:
            fail(self._run, Cancelled("interrupted"), backend=self._backend)
            raise
        finally:
            if self._run.ended:
                self._run.bars.clear()
                home.remove(self._backend.folder(self._run.id))

    def _feed_all(self) -> None:
        if not self._backend.slots:
            self._backend.feed(self._run, None)
            self._run.wait_until(lambda: self._backend.slots > 0)
        self._slots = max(self._backend.slots, 1)
        made = self._call.splits(slots=self._slots, folder=self._backend.folder(self._run.id))
        inputs = self._call.inputs
        trickles = isinstance(inputs, Items) and inputs.total is None
        if self._run.spec.shares and self._call.files:
            self._feed()  # The cars can start on their parts meanwhile.
        while not self._run.ended and (next_split := next(made, None)):
            split, _ = next_split
            self._splits.append(next_split)
            self._window.add(split)
            if trickles or split.weight > limits.MB or perf_counter() - self._fed_at > _FEED_EVERY:
                self._feed()
                self._run.wait_until(self._has_room)
        self._feed(last=True)

    def _has_room(self) -> bool:
        return self._window.has_room(mapped=self._run.status.splits.done, slots=self._backend.slots)

    def _feed(self, *, last: bool = False) -> None:
        most = limits.AUTO_REMOTE_REDUCERS if self._backend.remote else limits.AUTO_REDUCERS
        feed = Feed(
            reducers=self._call.options.reducers or min(self._slots, most),
            program=self._program + self._call.packer.supplement(),
            splits=self._splits,
            last=last,
        )
        self._run.fully_fed = last
        self._backend.feed(self._run, feed)
        self._program = []
        self._splits = []
        self._fed_at = perf_counter()
