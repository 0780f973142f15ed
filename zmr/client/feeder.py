"""Turn the caller's own inputs into splits, only a little ahead of the maps."""

from collections.abc import Iterator
from itertools import count
from time import perf_counter

from zmr import home
from zmr.client.backend import Backend, fail
from zmr.client.options import Options
from zmr.client.packing import Packer
from zmr.client.run import Run
from zmr.core.feed_window import FeedWindow
from zmr.core.owner import Feed
from zmr.errors import Cancelled, ClusterError
from zmr.inputs import splits
from zmr.inputs.chunks import too_many_splits
from zmr.inputs.files import FileInput
from zmr.inputs.items import Items
from zmr.inputs.pieces import Piece
from zmr.protocol import limits
from zmr.protocol.model import LocalBlob, Split
from zmr.store.blobs import NoRoom, Spool

Made = Iterator[tuple[Split, LocalBlob]]
_FEED_EVERY = 0.002  # seconds; splits that are made faster than this go together


class Feeder:
    def __init__(
        self,
        run: Run,
        *,
        backend: Backend,
        inputs: FileInput | Items,
        files: list[tuple[int, list[Piece]]],
        packer: Packer,
        program: LocalBlob,
        options: Options,
    ) -> None:
        self._run = run
        self._backend = backend
        self._inputs = inputs
        self._files = files
        self._packer = packer
        self._options = options
        self._window = FeedWindow()
        self._slots = 0  # when the job was planned
        self._fed_at = perf_counter()
        # These two have yet to be fed.
        self._program = [program]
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
        inputs = self._inputs
        made = self._from_items(inputs) if isinstance(inputs, Items) else self._from_files(inputs)
        trickles = isinstance(inputs, Items) and inputs.total is None
        if self._run.spec.shares and self._files:
            self._feed()  # The cars can start on their parts meanwhile.
        while not self._run.ended and (next_split := next(made, None)):
            split, _ = next_split
            self._splits.append(next_split)
            self._window.add(split)
            if self._window.fed > limits.MAX_SPLITS:
                raise too_many_splits()
            if trickles or split.weight > limits.MB or perf_counter() - self._fed_at > _FEED_EVERY:
                self._feed()
                self._run.wait_until(self._has_room)
        self._feed(last=True)

    def _has_room(self) -> bool:
        return self._window.has_room(mapped=self._run.status.splits.done, slots=self._backend.slots)

    def _feed(self, *, last: bool = False) -> None:
        most = limits.AUTO_REMOTE_REDUCERS if self._backend.remote else limits.AUTO_REDUCERS
        feed = Feed(
            reducers=self._options.reducers or min(self._slots, most),
            program=self._program + self._packer.supplement(),
            splits=self._splits,
            last=last,
        )
        self._run.fully_fed = last
        self._backend.feed(self._run, feed)
        self._program = []
        self._splits = []
        self._fed_at = perf_counter()

    def _from_items(self, items: Items) -> Made:
        folder = self._backend.folder(self._run.id)
        spools = (Spool(f"{folder}/split-{number}") for number in count())
        size = self._options.split_size
        for local, weight in items.splits(self._slots, size, self._packer.dumps, spools):
            yield Split(blob=local.blob, weight=weight), local

    def _from_files(self, reader: FileInput) -> Made:
        remote = self._backend.remote
        make_blob = splits.Sender() if remote else splits.in_place
        for path, files in self._files:
            if remote:
                reader.check_sendable(files)
            planned = splits.plan(
                reader,
                files,
                shares={},
                slots=self._slots,
                size=self._options.split_size,
                largest=limits.SENT_SPLIT if remote else limits.SPLIT,
            )
            yield from splits.described(planned, make_blob, path=path)
