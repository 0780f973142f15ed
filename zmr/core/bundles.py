"""A detached job's program and splits as one blob, which is handed over whole or not at all."""

from msgspec import msgpack

from zmr.core.owner import Feed
from zmr.protocol.mail import JobDescription
from zmr.protocol.model import Blob, LocalBlob, Split
from zmr.store import blobs


def pack(feed: Feed) -> tuple[LocalBlob, int]:
    """Also gives the size of the list of splits at its end. Raises `Damaged`."""
    index = msgpack.encode([split for split, _ in feed.splits])
    contents = [*feed.program, *(local for _, local in feed.splits)]
    extents = [extent for local in contents for extent in local.extents]
    return blobs.hold([*extents, index]), len(index)


def program(bundle: LocalBlob, description: JobDescription) -> list[LocalBlob]:
    return _cut(bundle, description.program)


def unpack(bundle: LocalBlob, description: JobDescription) -> Feed:
    """Raises `Damaged`, or `msgspec.DecodeError`."""
    size = description.index_size
    index = blobs.read(blobs.stretch(bundle, bundle.blob.size - size, size), 0, size)
    splits = msgpack.decode(index, type=list[Split])
    contents = _cut(bundle, description.program + [split.blob for split in splits])
    count = len(description.program)
    return Feed(
        reducers=description.reducers,
        program=contents[:count],
        splits=list(zip(splits, contents[count:], strict=True)),
        last=True,
    )


def _cut(bundle: LocalBlob, contents: list[Blob]) -> list[LocalBlob]:
    found = []
    start = 0
    for blob in contents:
        found.append(LocalBlob(blob, [blobs.stretch(bundle, start, blob.size)]))
        start += blob.size
    return found
