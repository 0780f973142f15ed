"""What holds a running job up, and whether more cars would help. Where that is unclear, nothing."""

from collections import Counter
from typing import NamedTuple

from zmr.core.broker.fleet_job import FleetJob
from zmr.core.broker.members import Membership
from zmr.core.broker.view import figures
from zmr.core.jobs.attempts import AttemptIndex
from zmr.core.jobs.stage import ANYWHERE
from zmr.protocol import limits
from zmr.protocol.model import Phase
from zmr.protocol.status import CarCounts

_SLOW_FETCH = 1.0  # seconds. Every attempt begins by fetching, however good the network.


class Outlook(NamedTuple):
    advice: str
    waiting: str = ""  # for what
    patience: float | None = None  # the seconds until it gives up on that


def outlook(
    job: FleetJob,
    *,
    cars: CarCounts | None,
    members: Membership,
    attempts: AttemptIndex,
    now: float,
) -> Outlook:
    owner = members.nodes[job.owner]
    if not owner.present:
        return Outlook(
            advice=f"Its client, {owner.name}, doesn't answer.",
            waiting="its client",
            patience=_unless_endless(job, job.lease - (now - owner.heard)),
        )
    waits = job.waits
    if waits.what:
        patience = _unless_endless(job, job.spec.wait - waits.idle) if waits.is_idle else None
        waiting = figures.awaited_cars(waits.what, cars)
        return Outlook(advice=f"Waiting for {waiting}.", waiting=waiting, patience=patience)
    return Outlook(advice=_advice(job, members=members, attempts=attempts, now=now))


def _unless_endless(job: FleetJob, seconds: float) -> float | None:
    return None if job.spec.wait >= limits.FOREVER else max(seconds, 0)


def _advice(job: FleetJob, *, members: Membership, attempts: AttemptIndex, now: float) -> str:
    scheduled = job.scheduled
    if not scheduled.attempts:
        is_fetching_result = scheduled.settled and scheduled.stages[-1].all_finished
        return "Its client is fetching the result." if is_fetching_result else ""
    phases = Counter(attempt.phase for attempt in scheduled.attempts.values())
    if _starved_slots(job, members=members, attempts=attempts, now=now) > phases[Phase.RUNNING]:
        return "Most slots are waiting on the network. More cars won't help."
    if len(scheduled.attempts) > scheduled.load:
        return "These files can be read only on their own cars. More cars won't help."

    workers = members.workers
    queued = len(scheduled.active.queues.get(ANYWHERE, ())) if scheduled.inputs_ready else 0
    queued += phases[Phase.WAITING]
    is_full = all(attempts.load(key) >= node.machine.slots for key, node in workers.by_id.items())
    if queued and is_full:
        return f"Every slot is taken, with {queued:,} more to run. More cars would help."
    if queued or phases[Phase.FETCHING]:
        return ""
    if not scheduled.first_maps.has_all_tasks:
        return "The client is still reading the inputs. More cars won't help."
    return f"The last tasks are on {scheduled.load} of {workers.slots} slots. More cars won't help."


def _starved_slots(
    job: FleetJob, *, members: Membership, attempts: AttemptIndex, now: float
) -> int:
    """Those that stand empty while an input is on its way. To fetch ahead keeps no slot waiting."""
    fetches = Counter(
        attempt.worker
        for attempt in job.scheduled.attempts.values()
        if attempt.phase is Phase.FETCHING and now - attempt.phase_began > _SLOW_FETCH
    )
    starved = 0
    for worker, count in fetches.items():
        in_use = sum(each.phase is not Phase.FETCHING for each in attempts.on(worker).values())
        starved += min(count, max(members.nodes[worker].machine.slots - in_use, 0))
    return starved
