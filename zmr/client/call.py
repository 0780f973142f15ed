"""A call of `run` or `submit` that has been checked and packed, and the splits of its inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from zmr.client.options import Options
from zmr.client.packing import Packer
from zmr.inputs import paths, splits
from zmr.inputs.chunks import too_many_splits
from zmr.inputs.files import FileInput
from zmr.inputs.items import Items
from zmr.inputs.pieces import Piece
from zmr.protocol import limits
from zmr.protocol.model import JobSpec, LocalBlob, Split
from zmr.store.blobs import Spool

Made = Iterator[tuple[Split, LocalBlob]]


@dataclass(kw_only=True)
class Call:
    spec: JobSpec
    options: Options
    inputs: FileInput | Items
    files: list[tuple[int, list[Piece]]]  # the caller's own, as `splits.list_files` has them
    packer: Packer
    program: LocalBlob

    @property
    def shared_paths(self) -> dict[int, str]:
        """The reader's fleet:// paths, by their place among all."""
        patterns = self.inputs.patterns if isinstance(self.inputs, FileInput) else []
        return {place: each for place, each in enumerate(patterns) if paths.in_share(each)}

    def splits(self, *, slots: int, folder: Path) -> Made:
        """Each is made only when it is asked for. Those of items may be written in the folder."""
        if isinstance(self.inputs, Items):
            made = self._from_items(self.inputs, slots=slots, folder=folder)
        else:
            made = self._from_files(self.inputs, slots=slots)
        for number, split in enumerate(made):
            if number == limits.MAX_SPLITS:
                raise too_many_splits()
            yield split

    def _from_items(self, items: Items, *, slots: int, folder: Path) -> Made:
        spools = (Spool(f"{folder}/split-{number}") for number in count())
        size = self.options.split_size
        for local, weight in items.splits(slots, size, self.packer.dumps, spools):
            yield Split(blob=local.blob, weight=weight), local

    def _from_files(self, reader: FileInput, *, slots: int) -> Made:
        remote = self.spec.remote
        make_blob = splits.Sender(reader) if remote else splits.in_place
        for path, files in self.files:
            if remote:
                reader.check_sendable(files)
            planned = splits.plan(
                reader,
                files,
                shares={},
                slots=slots,
                size=self.options.split_size,
                largest=limits.SENT_SPLIT if remote else limits.SPLIT,
            )
            yield from splits.described(planned, make_blob, path=path)
