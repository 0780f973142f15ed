"""Plan and read splits in this process, as a job would."""

import os

from zmr.inputs import splits
from zmr.protocol.model import Skipped


def plan(reader, size=None, sent=False, once_listed=lambda: None):
    make = splits.Sender(reader) if sent else splits.in_place
    listed = splits.list_files(reader)
    once_listed()
    planned = (splits.plan(reader, files, {}, 1, size or 1 << 40) for _, files in listed)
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


def sorted_out(reader, *how):
    """The good records, and the line and error of each bad one."""
    found = located(reader, *how)
    good = [record for _, record in found if not isinstance(record, Skipped)]
    bad = [(where, record.error) for where, record in found if isinstance(record, Skipped)]
    return good, bad


def at_every_size(reader, path):
    """What `sorted_out` gives, which mustn't depend on the splits or on whether they are sent."""
    whole = sorted_out(reader)
    for size in range(1, path.stat().st_size + 1):
        assert sorted_out(reader, size, size % 2, size) == whole, size
    return whole


def saved(folder, data, name="f"):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder / name
