"""Which cars a job over shares reads, going by the roster and the job's `cars=`."""

import shlex
from collections.abc import Mapping

from zmr.protocol.messages import Member
from zmr.protocol.model import JobSpec, NodeId
from zmr.text import listed, one_line

Members = Mapping[NodeId, Member]


def holders(members: Members, spec: JobSpec) -> dict[NodeId, Member]:
    """Every car that has had one of the job's shares, whether it is on or off."""
    return {
        key: car
        for key, car in members.items()
        if not car.removed and any(share in car.shares for share in spec.shares)
    }


def chosen(members: Members, spec: JobSpec) -> dict[NodeId, str]:
    cars = holders(members, spec).items()
    return {key: car.name for key, car in cars if spec.cars.fits(car.name, car.labels)}


def shares_of(members: Members) -> list[str]:
    return sorted({share for car in members.values() if not car.removed for share in car.shares})


def unknown_shares(members: Members, spec: JobSpec) -> list[str]:
    known = shares_of(members)
    return [one_line(share) for share in spec.shares if share not in known]


def mistake(members: Members, spec: JobSpec) -> str:
    """Why the job can't have the cars that it asks for, if it can't."""
    if unknown := unknown_shares(members, spec):
        fix = f"start a worker with --share {unknown[-1]}=DIR"
        if known := shares_of(members):
            fix = f"the fleet shares {', '.join(known)[:1000]}; for another, {fix}"
        return f"no car shares {' and '.join(unknown)[:1000]}; {fix}"

    cars = holders(members, spec).values()
    shares = " or ".join(spec.shares)[:1000]
    names = sorted(car.name for car in cars)
    if strangers := sorted(set(spec.cars.names).difference(names)):
        return (
            f"cars= names {listed(strangers, 20)}, but the cars that share {shares} "
            f"are {listed(names, 20)}"
        )
    if spec.shares and not chosen(members, spec):
        labels = sorted({f"{key}={value}" for car in cars for key, value in car.labels.items()})
        theirs = f"their labels are {listed(labels, 50)}" if labels else "none has a --label"
        return f"cars= fits no car that shares {shares}; {theirs}"
    return ""


def withholding(car: Member, offered: tuple[str, ...], spec: JobSpec) -> str:
    """What is wrong, if the car has had one of the job's shares and has been started without it."""
    withheld = set(car.shares).difference(offered).intersection(spec.shares)
    if not withheld:
        return ""
    share = min(withheld)
    return (
        f"it no longer shares {share}; restart it with --share {share}=DIR, pass partial=True "
        f"to do without, or `zmr remove {shlex.quote(car.name)} --share {share}`"
    )
