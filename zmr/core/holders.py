"""Which cars a job over shares must read, so that none is left out unnamed."""

import shlex

from zmr.core import faults
from zmr.core.board import Board
from zmr.core.job import Bar, Job
from zmr.core.roster import Node
from zmr.protocol.model import NodeId


def enlist(board: Board, job: Job, cars: dict[NodeId, str], now: float) -> None:
    """`cars` are those that an earlier broker enlisted, if one did."""
    if not cars and now >= board.settled:
        cars = board.roster.holders(job.spec.shares)
    job.enlist(cars)
    for car in cars:
        if (node := board.nodes.get(car)) and node.open:
            vet(board, job, node)


def vet(board: Board, job: Job, car: Node) -> None:
    """A car that comes without a share may only have been started wrongly."""
    member = board.roster.members.get(car.id)
    withheld = set(member.shares if member else ()) - set(car.machine.shares)
    if share := min(withheld.intersection(job.spec.shares), default=""):
        reason = (
            f"it no longer shares {share}; restart it with --share {share}=DIR, pass partial=True "
            f"to do without, or `zmr remove {shlex.quote(car.name)} --share {share}`"
        )
        faults.bar(job, car, Bar(reason, lasting=True))


def forget(board: Board, car: Node, share: str) -> str:
    """Expect a share of a car no more. Gives the reason, if that can't be done."""
    if car.open and share in car.machine.shares:
        return f"{car.name} still shares {share}; restart it without that --share first"
    for job in board.jobs.values():
        if car.id in job.cars and share in job.spec.shares:
            faults.bar(job, car, Bar(f"it no longer shares {share}", lasting=True))
    board.roster.unshare(car.id, share)
    car.machine.shares = tuple(other for other in car.machine.shares if other != share)
    return ""
