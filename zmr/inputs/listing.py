"""List and split the files that one car shares.

For a detached job the listing is *by file*: no split spans two files, and a split's bytes stay the
same for just as long as its file does. The car keeps each map's output under its split's digest.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from zmr.inputs import paths, pieces, splits
from zmr.inputs.chunks import too_many_splits
from zmr.inputs.file_versions import FileVersions
from zmr.inputs.files import FileInput
from zmr.inputs.pieces import Piece
from zmr.protocol import limits
from zmr.protocol.tasks import ListedSplit, Listing
from zmr.store import blobs


class _Found(NamedTuple):
    name: str
    share: str
    root: str
    path: str  # within the share
    astray: bool

    def piece(self) -> Piece:
        if self.astray:
            return pieces.stray_link(self.name, self.path, self.share)
        return pieces.whole_file(self.name, self.root, self.path, self.share)


def list_shares(
    reader: FileInput, *, car: str, shares: Mapping[str, str], slots: int, size: int | None
) -> Listing:
    listing = Listing()
    for path, found in _by_path(reader, car=car, shares=shares):
        files = [each.piece() for each in found]
        splits.check_split_size(reader, files, shares, size)
        planned = splits.plan(reader, files, shares=shares, slots=slots, size=size)
        _add(listing, _listed(planned), path=path)
        listing.files += sum(not file.astray for file in files)
        listing.size += splits.weight(files)
    return listing


def list_by_file(
    reader: FileInput, *, car: str, shares: Mapping[str, str], size: int | None, earlier: Listing
) -> Listing:
    """A file that is as it was for the `earlier` listing isn't even opened."""
    known = _by_version(earlier)
    sizes = dict(earlier.file_sizes)
    versions = FileVersions(with_logs=reader.opens_files)
    size = size or limits.FILE_SPLIT
    listing = Listing()
    for path, found in _by_path(reader, car=car, shares=shares):
        for file in found:
            version = versions.of(file.name, os.path.join(file.root, file.path), astray=file.astray)
            if version not in known:
                whole = [replace(file.piece(), version=version)]
                splits.check_split_size(reader, whole, shares, size)
                planned = splits.plan(reader, whole, shares=shares, slots=1, size=size)
                known[version] = _listed(planned, version=version)
                sizes[version] = splits.weight(whole)
            _add(listing, known[version], path=path)
            listing.file_sizes[version] = sizes[version]
            listing.files += 0 if file.astray else 1
            listing.size += sizes[version]
    versions.settle()
    return listing


def _by_path(
    reader: FileInput, *, car: str, shares: Mapping[str, str]
) -> Iterator[tuple[int, list[_Found]]]:
    for index, pattern in enumerate(reader.patterns):
        share, rest = paths.in_share(pattern) or ("", "")
        if (root := shares.get(share)) is None:
            continue
        prefix = f"{car}/{share}" if len(reader.shares) > 1 else car
        found = []
        for path in paths.find(rest, root, confined=True):
            whole_path = os.path.join(root, path)
            astray = paths.leads_astray(whole_path, root)
            if astray or reader.reads(whole_path):
                name = f"{prefix}/{path}"
                found.append(_Found(name=name, share=share, root=root, path=path, astray=astray))
        yield index, found


def _listed(planned: Iterator[list[Piece]], *, version: bytes = b"") -> list[ListedSplit]:
    return [
        ListedSplit(split=split, data=blobs.read_all(local), version=version)
        for split, local in splits.described(planned, splits.in_place, path=0)
    ]


def _by_version(listing: Listing) -> dict[bytes, list[ListedSplit]]:
    """A file that two of the reader's paths match is in a listing twice."""
    files = defaultdict[bytes, dict[bytes, ListedSplit]](dict)
    for listed in listing.splits:
        files[listed.version][listed.split.blob.digest] = listed
    return {version: list(its_splits.values()) for version, its_splits in files.items()}


def _add(listing: Listing, listed: list[ListedSplit], *, path: int) -> None:
    listing.splits += [replace(each, split=replace(each.split, path=path)) for each in listed]
    if len(listing.splits) > limits.MAX_SPLITS:
        raise too_many_splits()
