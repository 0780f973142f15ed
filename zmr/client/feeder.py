"""Turn a job's inputs into splits, only a little ahead of the maps."""

from collections import deque
from collections.abc import Iterator
from itertools import count
from time import perf_counter
from typing import TYPE_CHECKING

import msgspec

from zmr import home
from zmr.client.cluster import Cluster
from zmr.client.options import Options
from zmr.client.packing import Packer
from zmr.client.result import Listing
from zmr.client.run import Run
from zmr.errors import Cancelled, ClusterError, InputError
from zmr.inputs import paths, splits
from zmr.inputs.chunks import too_many_splits
from zmr.inputs.files import FileInput
from zmr.inputs.items import Items
from zmr.inputs.pieces import Piece
from zmr.inputs.survey import Survey
from zmr.protocol import limits
from zmr.protocol.model import LocalBlob, NodeId, Split
from zmr.store.blobs import NoRoom, Spool

if TYPE_CHECKING:
    from zmr.client.dask import DaskBackend


Made = Iterator[tuple[LocalBlob, Split]]


class Feeder:
    def __init__(
        self,
        cluster: "Cluster | DaskBackend",
        job: Run,
        inputs: FileInput | Items,
        files: list[tuple[int, list[Piece]]],
        packer: Packer,
        program: LocalBlob,
        options: Options,
    ) -> None:
        self._cluster = cluster
        self._job = job
        self._inputs = inputs
        self._files = files
        self._packer = packer
        self._options = options
        self._program = [program]
        self._splits: list[tuple[LocalBlob, Split]] = []
        self._sizes: deque[int] = deque()  # of the splits that are offered and not yet mapped
        self._previous: list[Piece] | None = None  # the last split of files
        self._count = self._slots = 0
        self._offered = perf_counter()

    def run(self) -> None:
        """Whatever goes wrong ends the job."""
        try:
            self._feed()
        except BaseException as error:
            if isinstance(error, NoRoom):
                error = ClusterError(str(error))
            self._job.fail(error if isinstance(error, Exception) else Cancelled("interrupted"))
            if not isinstance(error, Exception):
                raise
        finally:
            if self._job.ended:
                self._job.bars.clear()
                home.remove(self._cluster.folder(self._job.id))

    def _feed(self) -> None:
        if not self._cluster.slots:
            self._cluster.offer(self._job.id, self._job.spec)
            self._job.wait_until(lambda: self._cluster.slots > 0)
        self._slots = max(self._cluster.slots, 1)
        inputs = self._inputs
        made = self._from_items(inputs) if isinstance(inputs, Items) else self._from_files(inputs)
        trickles = isinstance(inputs, Items) and inputs.total is None
        while not self._job.ended and (split := next(made, None)):
            self._splits.append(split)
            self._sizes.append(split[0].blob.size)
            self._count += 1
            if self._count > limits.MAX_SPLITS:
                raise too_many_splits()
            if trickles or split[1].weight > limits.MB or perf_counter() - self._offered > 0.002:
                self._offer()
                self._job.wait_until(self._may_go_on)
        self._offer(last=True)

    def _may_go_on(self) -> bool:
        for _ in range(len(self._sizes) - max(0, self._count - self._job.update.mapped)):
            self._sizes.popleft()
        most, size = limits.FEED_AHEAD
        ahead = len(self._sizes)
        return ahead < 3 * self._cluster.slots or (ahead < most and sum(self._sizes) < size)

    def _offer(self, *, last: bool = False) -> None:
        job, program, made = self._job, self._program + self._packer.supplement(), self._splits
        most = limits.AUTO_REMOTE_REDUCERS if self._cluster.remote else limits.AUTO_REDUCERS
        reducers = self._options.reducers or min(self._slots, most)
        self._cluster.offer(
            job.id, job.spec, lambda core: core.extend(job.id, reducers, program, made, last)
        )
        self._program, self._splits, self._offered = [], [], perf_counter()
        job.splits, job.reducers, job.planned = self._count, reducers, last

    def _from_items(self, items: Items) -> Made:
        folder = self._cluster.folder(self._job.id)
        spools = (Spool(f"{folder}/split-{number}") for number in count())
        size = self._options.split_size
        for local, weight in items.splits(self._slots, size, self._packer.dumps, spools):
            yield local, Split(local.blob, weight)

    def _from_files(self, reader: FileInput) -> Made:
        if reader.shares:
            self._offer()
        remote = self._cluster.remote
        make = splits.Sender() if remote else splits.in_place
        largest = limits.SENT_SPLIT if remote else limits.SPLIT
        size = self._options.split_size
        for index, files in self._files:
            if remote:
                reader.check_sendable(files)
            planned = splits.plan(reader, files, {}, self._slots, size, largest)
            for split in planned:
                yield self._described(split, make(split), car="", order=(index, ""))
        if reader.shares:
            yield from self._from_cars(reader)

    def _described(
        self, split: list[Piece], local: LocalBlob, *, car: NodeId, order: tuple[int, str]
    ) -> tuple[LocalBlob, Split]:
        continues = splits.continues(split, self._previous)
        self._previous = split
        return local, Split(
            blob=local.blob, weight=splits.weight(split), car=car, order=order, continues=continues
        )

    def _from_cars(self, reader: FileInput) -> Made:
        job, matched = self._job, set[int]()
        heard: set[str] = set()

        def all_heard() -> bool:
            return bool(job.cars) and job.cars.keys() <= heard | job.missing

        while not (job.ended or all_heard()):
            self._offer()
            job.wait_until(lambda: bool(job.surveys) or all_heard())
            while job.surveys:
                car, data = job.surveys.popleft()
                heard.add(car)
                try:
                    survey = msgspec.msgpack.decode(data, type=Survey)
                except msgspec.DecodeError as error:
                    raise ClusterError(f"{job.cars.get(car)} sent nonsense: {error}") from None
                last_pieces = (piece for _, split in survey for piece in split if piece.ends_file)
                sizes = [piece.size for piece in last_pieces]
                job.listings[car] = Listing(job.cars.get(car, ""), len(sizes), sum(sizes))
                for index, split in survey:
                    matched.add(index)
                    order = index, job.cars.get(car, "")
                    yield self._described(split, splits.in_place(split), car=car, order=order)
        for index, pattern in enumerate(reader.patterns):
            if paths.in_share(pattern) and index not in matched and not job.missing:
                raise InputError(f"no file on any car matches {pattern!r}")
