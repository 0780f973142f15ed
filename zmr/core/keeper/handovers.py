"""Take jobs over from clients. A job is acknowledged only once all of it is on the disk."""

from dataclasses import dataclass

from msgspec.structs import replace

from zmr.core import choice
from zmr.core.keeper.state import KeeperState
from zmr.core.transfer import NO_WAY, Arrival
from zmr.protocol import limits
from zmr.protocol.archive import JobRecord
from zmr.protocol.mail import JobDescription
from zmr.protocol.model import KEY_LENGTH, Cause, Fault, JobId, Peer, Source
from zmr.store.blobs import NoRoom


@dataclass(kw_only=True)
class _Handover:
    description: JobDescription
    client: Peer
    heard_at: float
    fault: Fault | None = None


class Handovers:
    def __init__(self, state: KeeperState) -> None:
        self.under_way: dict[JobId, _Handover] = {}
        self._state = state

    def hear(
        self, job: JobId, description: JobDescription, bundle: Source, *, client: Peer, now: float
    ) -> Fault | None:
        """Call each time that the client asks, until the job is kept. Gives any refusal."""
        state = self._state
        if job not in self.under_way:
            if refusal := self._refusal(description, size=bundle.blob.size):
                return refusal
            self.under_way[job] = _Handover(description=description, client=client, heard_at=now)
            state.reserved[job] = bundle.blob.size
            state.store.open(job)
        handover = self.under_way[job]
        handover.heard_at = now
        if handover.fault:
            self._close(job)
            return handover.fault
        state.transfers.want(job, bundle, client, now)
        return None

    def _refusal(self, description: JobDescription, *, size: int) -> Fault | None:
        state = self._state
        if description.index_size + sum(blob.size for blob in description.program) > size:
            return Fault(Cause.FLEET, "the job's bundle is malformed")
        name = description.spec.name
        coming = (each.description.spec.name for each in self.under_way.values())
        if state.named(name) or name in coming:
            fix = "pass another name=, or first remove that one with `zmr cancel`"
            return Fault(Cause.FLEET, f"a detached job is already named {name!r}; {fix}")
        if mistake := choice.mistake(state.members, description.spec):
            return Fault(Cause.INPUT, mistake)
        if reason := state.lack_of_room(size, what="this job"):
            return Fault(Cause.FLEET, reason)
        return None

    def take(self, arrival: Arrival) -> None:
        state = self._state
        handover = self.under_way[arrival.job]
        bundle = state.store.get(arrival.job, arrival.blob.digest)
        if bundle is None:
            handover.fault = _explained(arrival.fault, handover.client)
            return
        description = handover.description
        spec = replace(description.spec, detached=True, sender_key=handover.client.id[:KEY_LENGTH])
        record = JobRecord(
            description=replace(description, spec=spec),
            started=state.wall_time,
            asked_at=state.wall_time,
            cars={} if spec.every else choice.chosen(state.members, spec),
        )
        try:
            state.add(arrival.job, record, bundle)
        except NoRoom as error:
            handover.fault = Fault(Cause.FLEET, f"the keeper can't store this job: {error}")
            return
        del self.under_way[arrival.job]
        del state.reserved[arrival.job]

    def notice_silence(self, now: float) -> None:
        for job, handover in list(self.under_way.items()):
            if now - handover.heard_at > limits.LOST + limits.leeway(handover.client.round_trip):
                self._close(job)

    def _close(self, job: JobId) -> None:
        del self.under_way[job]
        del self._state.reserved[job]
        self._state.drop_blobs(job)


def _explained(fault: Fault | None, client: Peer) -> Fault:
    if fault and fault.cause is Cause.UNFIT:
        return Fault(Cause.FLEET, f"the keeper can't store this job: {fault.error}")
    if fault and fault.cause is Cause.DAMAGED:
        return Fault(Cause.INPUT, "an input changed while the job was handed over; submit it again")
    return Fault(
        Cause.FLEET,
        f"the keeper can't fetch the job from this client at {client.address}{NO_WAY}",
    )
