"""What a car writes down about its part of a job, so that it can go on after a power cut."""

from zmr.protocol.model import (
    Assignment,
    Count,
    Digest,
    Fault,
    LocalBlob,
    Outcome,
    Round,
    Seconds,
    Tally,
    Wire,
)


class PartBegan(Wire, tag=True, kw_only=True):
    """It voids all the entries before it."""

    order: Assignment
    program: list[LocalBlob]
    shares: list[str]  # those of the job's that the car had
    car_partitions: Count  # for the steps that stay on the car, whose slots may change


class TaskFinished(Wire, tag=True, kw_only=True):
    """A later one for the same task replaces it."""

    outcome: Outcome
    outputs: list[LocalBlob]
    wall_time: Seconds  # when the task began, by the broker's clock


class PartFailed(Wire, tag=True):
    fault: Fault


class KeptMap(Wire, kw_only=True):
    tally: Tally
    outputs: list[LocalBlob]


class KeptPack(Wire, kw_only=True):
    """The outputs of some maps, combined."""

    covers: list[bytes]  # a digest for each of those
    outputs: list[LocalBlob]


class Kept(Wire, kw_only=True):
    """What one round of a detached job leaves for the next."""

    listing: LocalBlob | None = None
    maps: dict[Digest, KeptMap] = {}  # by their splits, which change whenever their files do
    pack: KeptPack | None = None


class RoundBegan(Wire, tag=True, kw_only=True):
    """The tasks that follow it are this round's."""

    refresh: Count
    wall_time: Seconds


class RoundsState(Wire, tag=True, kw_only=True):
    """Between rounds, a journal is cut back to its `PartBegan` and one of these."""

    kept: Kept
    latest: Round | None = None
    blobs: list[LocalBlob] = []  # its `Outcome`, then the blobs that this names; or none
    made_from: bytes = b""  # the digest of its listing, unless those blobs are in doubt


class RoundRepeated(Wire, tag=True, kw_only=True):
    """It found nothing changed, so the journal needn't be written anew."""

    latest: Round


JournalEntry = PartBegan | TaskFinished | PartFailed | RoundBegan | RoundRepeated | RoundsState
