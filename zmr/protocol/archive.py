"""What the keeper writes down about a detached job.

These are a stored format, with every struct that they hold, and so are a job's program and blobs. A
struct may gain a field at its end, with a default. Any other change needs a new format in
`daemons/keeper_database.py`, with a migration. `tests/stored/` has a sample, which must still open.
"""

from zmr.protocol.mail import JobDescription
from zmr.protocol.messages import Summary
from zmr.protocol.model import Count, Fault, JobId, Name, NodeId, Round, Seconds, Wire


class JobRecord(Wire, tag="job", kw_only=True):
    """Its one blob is the job's bundle."""

    description: JobDescription
    started: Seconds
    cars: dict[NodeId, Name]  # those chosen at the start; with `every`, the roster says instead
    refresh: Count = 0
    asked_at: Seconds  # when it started, or was last refreshed


class PartRecord(Wire, tag="part", kw_only=True):
    """Its blobs are the part's `Outcome`, and then those that this names."""

    car: NodeId
    round: Round
    answered_at: Seconds  # when the car first answered that round's refresh, or got past a fault


class AnswerRecord(Wire, tag="answer", kw_only=True):
    """Its blobs are the result's. Without a summary, it has a fault."""

    job: JobId  # the one that worked it out
    inputs: bytes  # a digest of the parts that went into it
    refresh: Count
    ended: Seconds
    summary: Summary | None = None
    fault: Fault | None = None
    worker: Name = ""


Record = JobRecord | PartRecord | AnswerRecord
