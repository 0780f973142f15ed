"""The status for someone who lacks the page's secret: all but what the cars' data may be in."""

from msgspec.structs import replace

from zmr.protocol.status import FleetStatus, Job, Part, PartState

HIDDEN = "The error is shown only at the link that `zmr dashboard` gives."


def redacted(fleet: FleetStatus) -> FleetStatus:
    return replace(fleet, jobs=list(map(_job, fleet.jobs)), is_redacted=True)


def _job(job: Job) -> Job:
    """An error may quote a record, and so may the reason why a car is left out."""

    def part(shown: Part) -> Part:
        has_an_error = shown.state is PartState.FAILED or shown.car in job.left_out
        return replace(shown, why=HIDDEN) if has_an_error else shown

    return replace(
        job,
        skipped_records=[],
        error=job.error and HIDDEN,
        traceback=None,
        left_out=dict.fromkeys(job.left_out, HIDDEN),
        parts=job.parts and list(map(part, job.parts)),
    )
