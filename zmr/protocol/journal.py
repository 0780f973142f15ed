"""What a car writes down about its part of a job, so that it can go on after a power cut."""

from zmr.protocol.model import Assignment, Count, Fault, LocalBlob, Outcome, Seconds, Wire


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


JournalEntry = PartBegan | TaskFinished | PartFailed
