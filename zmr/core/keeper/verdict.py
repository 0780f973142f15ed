"""Whether a detached job has all that `result()` waits for. Nothing here changes a job.

None of this is final. A car that has failed tries again at its next round, and one that comes after
`wait` has run out still delivers.
"""

from typing import NamedTuple

from zmr.core.jobs.failures import Failure
from zmr.core.keeper.job import DetachedJob
from zmr.protocol.model import Cause, Fault, NodeId
from zmr.text import NAMED, some_of

_BEHIND = "its part is from before the last refresh"
_GONE = "it has left the fleet, or no longer has the share; refresh() forgets it"


class Verdict(NamedTuple):
    awaited: list[str]  # the names of the cars that `result()` still waits for
    failure: Failure | None  # what it raises
    reasons: dict[str, str]  # by name, for each car that has failed or is held up
    failed: list[str]  # the names of the cars for which waiting won't help

    @property
    def is_complete(self) -> bool:
        return not self.awaited and not self.failure


def judge(job: DetachedJob, wall_time: float) -> Verdict:
    failures = {car: failure for car in job.cars if (failure := _failure_of(job, car))}
    owing = sorted(name for car, name in job.cars.items() if job.owes(car) and car not in failures)
    reasons = {job.cars[car]: _BEHIND for car in job.delivered if job.owes(car)}
    reasons |= {job.cars[car]: why.reason for car, why in job.troubles.items() if car in job.cars}
    for car, part in job.parts.items():
        if part.round.fault:
            reasons[job.cars[car]] = _brief(part.round.fault)
    reasons |= {job.cars[car]: why for car, why in job.mismatches.items()}
    for car in filter(job.owes, job.gone):
        reasons[job.cars[car]] = _GONE

    failed = sorted(job.cars[car] for car in failures)
    first_failure = failures[min(failures, key=job.cars.__getitem__)] if failures else None
    waiting = Verdict(awaited=owing, failure=None, reasons=reasons, failed=failed)
    if first_failure and not job.spec.partial:
        return waiting._replace(failure=first_failure)
    if owing and wall_time < deadline(job):
        return waiting
    if owing and not job.spec.partial:
        error = (
            f"{some_of(owing)} stayed away for {job.spec.wait:g} s, with files that the job needs. "
            "It goes on waiting, and so_far() has the answer of the others"
        )
        whys = [f"{name}: {reasons[name]}" for name in owing[:NAMED] if name in reasons]
        return waiting._replace(failure=_of_the_fleet("\n".join([error, *whys])))
    if job.spec.shares and not job.delivered:
        error = f"no car gave its part, so there is no result; it needs {some_of(owing) or 'one'}"
        return waiting._replace(failure=first_failure or _of_the_fleet(error))
    return waiting._replace(awaited=[])


def deadline(job: DetachedJob) -> float:
    """When `wait` runs out, by the broker's clock, unless a car that owes its answer gets on."""
    answers = (part.answered_at for part in job.parts.values())
    return max(job.record.asked_at, job.active_at, *answers) + job.spec.wait


def _failure_of(job: DetachedJob, car: NodeId) -> Failure | None:
    name = job.cars[car]
    if (trouble := job.troubles.get(car)) and trouble.lasting:
        return _of_the_fleet(f"{name} can't deliver its part: {trouble.reason}")
    if not job.owes(car):
        fault = job.parts[car].round.fault
        if fault and fault.cause is Cause.UNFIT:
            return _of_the_fleet(f"{name} holds data but can't run the job: {fault.error}")
        return Failure(fault, name) if fault else None
    if car in job.gone:
        return _of_the_fleet(f"{name} can't answer: {_GONE}")
    return None


def _brief(fault: Fault) -> str:
    return ", at ".join(filter(None, [fault.error[:1000], fault.where[:1000]]))


def _of_the_fleet(error: str) -> Failure:
    return Failure(Fault(Cause.FLEET, error[:10_000]))
