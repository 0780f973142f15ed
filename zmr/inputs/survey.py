"""List and split the files that one car shares. The client turns the answer into maps."""

from collections.abc import Mapping

from zmr.inputs import paths, pieces, splits
from zmr.inputs.files import FileInput
from zmr.inputs.pieces import Piece
from zmr.protocol.work import Count

Survey = list[tuple[Count, list[Piece]]]  # splits, each with the index of the path that it is from


def survey(
    reader: FileInput, car: str, shares: Mapping[str, str], slots: int, size: int | None
) -> Survey:
    found: Survey = []
    for index, pattern in enumerate(reader.patterns):
        share, rest = paths.in_share(pattern) or ("", "")
        if root := shares.get(share):
            names = paths.find(rest, root, confined=True)
            files = [pieces.whole_file(f"{car}/{name}", root, name, share) for name in names]
            found += [(index, split) for split in splits.plan(reader, files, shares, slots, size)]
    return found
