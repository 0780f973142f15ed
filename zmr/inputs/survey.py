"""List and split the files that one car shares. The client turns the answer into maps."""

import os
from collections.abc import Iterator, Mapping

from zmr.inputs import paths, pieces, splits
from zmr.inputs.files import FileInput
from zmr.inputs.pieces import Piece
from zmr.protocol.model import Count

Survey = list[tuple[Count, list[Piece]]]  # splits, each with the index of the path that it is from


def survey(
    reader: FileInput, car: str, shares: Mapping[str, str], slots: int, size: int | None
) -> Survey:
    found: Survey = []
    for index, pattern in enumerate(reader.patterns):
        share, rest = paths.in_share(pattern) or ("", "")
        if root := shares.get(share):
            prefix = f"{car}/{share}" if len(reader.shares) > 1 else car
            files = list(_files(reader, rest, root=root, share=share, prefix=prefix))
            splits.check_split_size(reader, files, shares, size)
            found += [(index, split) for split in splits.plan(reader, files, shares, slots, size)]
    return found


def _files(
    reader: FileInput, pattern: str, *, root: str, share: str, prefix: str
) -> Iterator[Piece]:
    for path in paths.find(pattern, root, confined=True):
        whole_path = os.path.join(root, path)
        if paths.leads_astray(whole_path, root):
            yield pieces.stray_link(f"{prefix}/{path}", path, share)
        elif reader.reads(whole_path):
            yield pieces.whole_file(f"{prefix}/{path}", root, path, share)
