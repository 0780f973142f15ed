"""What one round of a detached job takes from the last, and what it leaves for the next.

A map's output stands for as long as its split is in the listing. With a combiner, the last pack
also stands in for all its maps, for as long as each of those does. So a round that only adds files
combines just the new outputs with the last pack.

No bytes are checked here. The task that next reads them does that, and they are then made again.
"""

from collections import Counter

from msgspec import msgpack
from xxhash import xxh3_128_digest

from zmr.core.jobs.job import ScheduledJob
from zmr.protocol.journal import Kept, KeptMap, KeptPack
from zmr.protocol.model import Assignment, LocalBlob, Outcome, Source
from zmr.store.blob_store import BlobStore


class Reuse:
    def __init__(self, job: ScheduledJob, kept: Kept, store: BlobStore) -> None:
        self._job = job
        self._kept = kept
        self._store = store
        self._pack = kept.pack  # It gets one try, since it may be damaged.

    def finish_kept_maps(self) -> set[bytes]:
        """Call once the files have been listed. Gives the digests of the outputs."""
        if not self._kept.maps:
            return set()
        job = self._job
        digests = set()
        for task in job.first_maps.tasks.values():
            kept = self._kept.maps.get(task.split.blob.digest) if task.split else None
            if kept is None or not task.unfinished:
                continue
            for local in kept.outputs:
                self._store.hold(job.id, local)
                digests.add(local.blob.digest)
            outcome = Outcome(
                attempt=0,
                job=job.id,
                task=task.id,
                input_version=job.stages[0].version,
                blobs=[local.blob for local in kept.outputs],
                tally=kept.tally,
            )
            job.commit(task, outcome, holder=job.owner)
        return digests

    def shorten_pack(self, order: Assignment) -> None:
        pack = self._pack
        self._pack = None
        if pack is None:
            return
        unmatched = Counter(pack.covers)
        runs = [[local.blob for local in pack.outputs]]
        for output in self._packed_outputs():
            if unmatched[name := _digest_of(output)]:
                unmatched[name] -= 1
            else:
                runs.append(output.blobs)
        if unmatched.total():
            return
        for local in pack.outputs:
            self._store.hold(order.job, local)
        groups = [[blob for blob in group if blob.size] for group in zip(*runs, strict=True)]
        order.inputs = [Source(blob, holder=0, ticket=b"") for group in groups for blob in group]
        order.groups = list(map(len, groups))

    def to_keep(self, listing: LocalBlob) -> Kept:
        job = self._job
        kept = Kept(listing=listing, pack=self._kept.pack)
        for task in job.first_maps.tasks.values():
            output = task.output
            is_current = output and output.input_version == job.stages[0].version
            if task.split and output and is_current and (outputs := self._in_store(output)):
                kept.maps[task.split.blob.digest] = KeptMap(tally=output.tally, outputs=outputs)
        last = job.stages[-1]
        if job.settled and job.spec.steps[last.step].combines:
            outputs = self._in_store(*last.outputs())
            covers = list(map(_digest_of, self._packed_outputs()))
            kept.pack = KeptPack(covers=covers, outputs=outputs) if outputs else None
        return kept

    def _packed_outputs(self) -> list[Outcome]:
        return self._job.stage_before(self._job.stages[-1]).outputs()

    def _in_store(self, output: Outcome) -> list[LocalBlob]:
        """Empty, if any has been found damaged."""
        return self._store.get_all(self._job.id, output.blobs) or []


def _digest_of(output: Outcome) -> bytes:
    return xxh3_128_digest(msgpack.encode(output.blobs))
