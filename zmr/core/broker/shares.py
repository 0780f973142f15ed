"""Match jobs with the cars that have their shares."""

from collections.abc import Iterable

from zmr.core import choice
from zmr.core.broker.fleet_job import FleetJob
from zmr.core.broker.members import Membership
from zmr.core.broker.roster import Roster
from zmr.core.nodes import Node
from zmr.protocol.model import NodeId


def enlist(job: FleetJob, members: Membership, *, cars: dict[NodeId, str], now: float) -> None:
    """`cars` are those that an earlier broker enlisted, if one did."""
    roster = members.roster.members
    if not cars and now >= members.newcomers_until and not choice.mistake(roster, job.spec):
        cars = choice.chosen(roster, job.spec)
    job.cars.enlist(cars)
    for car in cars:
        if (node := members.nodes.get(car)) and node.session_open:
            vet(job, node, members.roster)


def vet(job: FleetJob, car: Node, roster: Roster) -> None:
    """A car that comes without a share may only have been started wrongly."""
    if reason := choice.withholding(roster.members[car.id], car.machine.shares, job.spec):
        job.scheduled.exclude(car, reason, lasting=True)


def forget(car: Node, share: str, *, jobs: Iterable[FleetJob], members: Membership) -> str:
    """Expect a share of a car no more. Gives the reason, if that can't be done."""
    if car.session_open and share in car.machine.shares:
        return f"{car.name} still shares {share}; restart it without that --share first"
    for job in jobs:
        if car.id in job.cars.names and share in job.spec.shares:
            job.scheduled.exclude(car, f"it no longer shares {share}", lasting=True)
    members.unshare(car, share)
    return ""
