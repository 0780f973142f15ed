"""Plan and read splits in this process, as a job would."""

import os

from zmr.inputs import splits
from zmr.protocol.work import Skipped


def plan(reader, size=None, sent=False):
    make = splits.Sender() if sent else splits.in_place
    planned = (
        splits.plan(reader, files, {}, 1, size or 1 << 40) for _, files in splits.list_files(reader)
    )
    return [make(split) for each in planned for split in each]


def located(reader, size=None, sent=False, block=1 << 16, planned=None):
    """Each record, or `Skipped`, with where it is."""
    found = []
    for held in planned or plan(reader, size, sent):
        for chunk, _, _ in splits.read(reader, held.extents, {}, block):
            if isinstance(chunk, Skipped):
                found.append((os.path.basename(chunk.where), chunk))
            else:
                places = (os.path.basename(chunk.locate(n)) for n in range(len(chunk.records)))
                found += zip(places, chunk.records, strict=True)
    return found


def records(reader, *how, **options):
    return [record for _, record in located(reader, *how, **options)]


def saved(folder, data, name="f"):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder / name
