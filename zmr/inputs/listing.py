"""List and split the files that one car shares."""

import os
from collections.abc import Iterator, Mapping

from zmr.inputs import paths, pieces, splits
from zmr.inputs.chunks import too_many_splits
from zmr.inputs.files import FileInput
from zmr.inputs.pieces import Piece
from zmr.protocol import limits
from zmr.protocol.tasks import ListedSplit, Listing
from zmr.store import blobs


def list_shares(
    reader: FileInput, *, car: str, shares: Mapping[str, str], slots: int, size: int | None
) -> Listing:
    listing = Listing()
    for path, pattern in enumerate(reader.patterns):
        share, rest = paths.in_share(pattern) or ("", "")
        if (root := shares.get(share)) is None:
            continue
        prefix = f"{car}/{share}" if len(reader.shares) > 1 else car
        files = list(_files(reader, rest, root=root, share=share, prefix=prefix))
        splits.check_split_size(reader, files, shares, size)
        planned = splits.plan(reader, files, shares=shares, slots=slots, size=size)
        for split, local in splits.described(planned, splits.in_place, path=path):
            listing.splits.append(ListedSplit(split=split, data=blobs.read_all(local)))
        if len(listing.splits) > limits.MAX_SPLITS:
            raise too_many_splits()
        listing.files += sum(not file.astray for file in files)
        listing.size += splits.weight(files)
    return listing


def _files(
    reader: FileInput, pattern: str, *, root: str, share: str, prefix: str
) -> Iterator[Piece]:
    for path in paths.find(pattern, root, confined=True):
        whole_path = os.path.join(root, path)
        if paths.leads_astray(whole_path, root):
            yield pieces.stray_link(f"{prefix}/{path}", path, share)
        elif reader.reads(whole_path):
            yield pieces.whole_file(f"{prefix}/{path}", root, path, share)
