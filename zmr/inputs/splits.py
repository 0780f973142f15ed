"""Plan the splits of some files, and read one back.

A split's blob is the list of its pieces, followed by their bytes if these have to be sent.
"""

import os
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from math import ceil
from typing import IO, Any

from msgspec import msgpack
from msgspec.structs import replace

from zmr.errors import FileChanged, InputError
from zmr.inputs import archives, paths, pieces
from zmr.inputs.chunks import Chunk, CutShort, Reading, too_many_splits
from zmr.inputs.file_format import FileFormat, Opened
from zmr.inputs.pieces import Piece, PieceReader
from zmr.protocol import limits
from zmr.protocol.model import Extent, FileRange, LocalBlob, Skipped, Split
from zmr.store import blobs
from zmr.store.blobs import Damaged

_HEAD = struct.Struct("<I?")  # the size of the list, and whether the bytes follow
_OPENING = 2 * limits.KB  # what opening a file costs, in bytes that could have been read
_TINY = 4 * limits.KB
_ASTRAY = (
    "this link leads out of its share, or to nothing, so it can't be read; "
    "share what it leads to, narrow the path, or pass skip_bad_records=True"
)
_ENDED_EARLY = (
    "this archive is cut short, as after a power cut; "
    "pass skip_bad_records=True to read the whole lines that it has"
)
_SAMPLE = 20_000  # splits, from whose sizes the number in all is estimated
_MARGIN = 1.1  # by which that estimate must pass the limit


def weight(split: list[Piece]) -> int:
    return sum(piece.stop - piece.start for piece in split)


def list_files(reader: FileFormat) -> list[tuple[int, list[Piece]]]:
    """The caller's own files as they are now, in runs, each with the index of its first path."""
    runs: list[tuple[int, list[Piece]]] = []
    here = os.getcwd()
    after_share = True
    for index, pattern in enumerate(reader.patterns):
        if paths.in_share(pattern):
            after_share = True
            continue
        if not (names := paths.find(pattern, here)):
            raise InputError(f"no file matches {pattern!r} (from {here})")
        if after_share:
            runs.append((index, []))
        runs[-1][1].extend(pieces.whole_file(name, here, name) for name in names)
        after_share = False
    return runs


def plan(
    reader: FileFormat,
    files: list[Piece],
    shares: Mapping[str, str],
    slots: int,
    size: int | None,
    largest: int = limits.SPLIT,
) -> Iterator[list[Piece]]:
    """Cut large files and batch small ones, into splits of `size` bytes if that is given."""
    if not files:
        return
    opening = 0
    most = len(files)
    if size is None:
        opening = _OPENING
        total = weight(files) + opening * len(files)
        # Every split pays once for each distinct key, so large inputs get few.
        rounds = max(ceil(total / slots / largest), min(8, 8 * limits.MB * slots // total))
        size = ceil(1.002 * weight(files) / slots / rounds) or 1
        if len(files) > limits.FEW * slots:
            size = ceil(1.01 * total / slots / rounds)
            most = ceil(len(files) / slots / rounds)
        else:
            most = 1
            if len(files) >= slots:  # Tiny files of much the same size keep every slot busy uncut.
                size = max(size, min(_TINY, 3 * weight(files) // (2 * slots)))
        size = max(size, reader.least_split)
    split: list[Piece] = []
    room = size
    for file in files:
        cost = file.size + opening
        if split and (cost > room or len(split) >= most):
            yield split
            split = []
            room = size
        if file.size > size and reader.can_cut(file):
            with pieces.opened(file, locate(file, shares)) as stream:
                yield from ([piece] for piece in reader.cut(file, stream, size))
        else:
            split.append(file)
            room -= cost
    if split:
        yield split


def check_split_size(
    reader: FileFormat, files: list[Piece], shares: Mapping[str, str], size: int | None
) -> None:
    """Refuse, before any work, a size that would give more splits than a job may have."""
    most = limits.MAX_SPLITS
    if size is None or 2 * weight(files) // size + len(files) <= most:
        return
    # A split holds at least one record, so only cutting some files tells how many there will be.
    covered = 0
    for planned, split in enumerate(plan(reader, files, shares, slots=1, size=size), 1):
        covered += weight(split)
        if planned % _SAMPLE == 0:
            hopeless = planned * weight(files) > _MARGIN * most * covered
            if hopeless or planned > most:
                raise too_many_splits()


def locate(piece: Piece, shares: Mapping[str, str]) -> str:
    if not piece.share:
        return os.fsdecode(piece.path)
    if piece.share not in shares:
        raise InputError(f"{piece.label} is no longer shared")
    path = os.path.join(root := shares[piece.share], os.fsdecode(piece.path))
    if not paths.inside(path, root):
        raise InputError(f"{piece.label} leads out of its share")
    return path


def _head(split: list[Piece], sent: bool) -> bytes:
    listing = msgpack.encode(split)
    return _HEAD.pack(len(listing), sent) + listing


def described(
    planned: Iterable[list[Piece]], make_blob: Callable[[list[Piece]], LocalBlob], *, path: int
) -> Iterator[tuple[Split, LocalBlob]]:
    """Each split as a scheduler knows it, with its blob."""
    last_file = None
    for split in planned:
        continues = split[0].start > 0 and split[0].name == last_file
        last_file = split[-1].name
        local = make_blob(split)
        yield Split(blob=local.blob, weight=weight(split), path=path, continues=continues), local


def in_place(split: list[Piece]) -> LocalBlob:
    """A split for a worker that has the files."""
    return blobs.hold([_head(split, sent=False)])


class Sender:
    """Makes splits that bring their bytes, straight from the files, to a worker without them."""

    def __init__(self, reader: FileFormat) -> None:
        self._reader = reader
        self._counted = b"", 0, 0  # a file, an offset in it, and the lines before that

    def __call__(self, split: list[Piece]) -> LocalBlob:
        sent, contents = zip(*map(self._with_bytes, split), strict=True)
        try:
            return blobs.hold([_head(list(sent), sent=True), *contents])
        except Damaged:
            raise FileChanged.named(names(split)) from None

    def _with_bytes(self, piece: Piece) -> tuple[Piece, Extent]:
        with pieces.opened(piece, locate(piece, {})) as file:
            if (extract := self._reader.extract(piece, file)) is not None:
                return replace(piece, stop=piece.start + len(extract)), extract
            path, start, lines = self._counted
            if path != piece.path or start > piece.start:
                start = lines = 0
            piece.line = lines + pieces.count_lines(file, start, piece.start)
            self._counted = piece.path, piece.start, piece.line
            piece.grown = pieces.has_grown(piece, file)
        return piece, FileRange(piece.path, piece.start, weight([piece]))


def names(split: list[Piece]) -> str:
    if len(split) == 1:
        return split[0].label
    return f"a file from {split[0].label} to {split[-1].label}"


def read(
    reader: FileFormat,
    extents: list[Extent],
    shares: Mapping[str, str],
    block: int,
    after_piece: Callable[[Piece], None] = lambda piece: None,
) -> Iterator[tuple[Chunk | Skipped, int, int]]:
    """Each chunk, with the bytes read by its end and the bytes in all."""
    blob = blobs.BlobReader(extents)
    size, sent = _HEAD.unpack(blob.read(_HEAD.size))
    split = msgpack.decode(blob.read(size), type=list[Piece])
    total = weight(split)
    done = 0
    for piece in split:
        if piece.astray:
            yield Skipped(piece.label, "", _ASTRAY), done, total
            after_piece(piece)
            continue
        with ExitStack() as stack:
            path = None if sent else locate(piece, shares)
            file = None
            if path and not reader.opens_files:
                file = stack.enter_context(pieces.opened(piece, path))
                file.seek(piece.start)
            raw = PieceReader(file or blob, piece)
            done += raw.left
            for chunk in _read_piece(reader, piece, raw, path=path, file=file, block=block):
                unread = 0 if path and reader.opens_files else raw.left
                yield chunk, done - unread, total
        after_piece(piece)


def _read_piece(
    reader: FileFormat,
    piece: Piece,
    raw: PieceReader,
    *,
    path: str | None,
    file: IO[bytes] | None,
    block: int,
) -> Reading:
    archive = None
    if archives.compressed(piece) and not reader.opens_files:
        archive = archives.Archive(piece, raw)
    source = Opened(
        piece=piece,
        read=archive.read if archive else raw.read,
        block=block,
        path=path,
        pass_over=raw.pass_over,
        growing=lambda: pieces.has_grown(piece, file) if file else piece.grown,
        ended_early=lambda: archive is not None and archive.ended_early,
    )
    yield from reader.read(source)
    if source.ended_early() and not source.growing():
        yield CutShort(piece.label, "", _ENDED_EARLY)
    while path is None and raw.read(limits.BLOCK):  # The next piece's bytes follow these.
        pass


def read_here(reader: FileFormat) -> Iterator[Any]:
    """Every record of the reader's files, in this process."""
    if reader.shares:
        raise paths.only_for_jobs(reader)
    files = [file for _, run in list_files(reader) for file in run]
    return chain.from_iterable(_runs_of_records(reader, files))


def _runs_of_records(reader: FileFormat, files: list[Piece]) -> Iterator[list[Any]]:
    for chunk, _, _ in read(reader, in_place(files).extents, {}, reader.block):
        if isinstance(chunk, Skipped):
            raise InputError(": ".join(filter(None, [chunk.where, chunk.error, chunk.record])))
        yield chunk.records
