"""`zmr ls`."""

import json
from collections import defaultdict
from typing import Any

import click

import zmr
from zmr.client.cluster import Cluster
from zmr.errors import ClusterError, InputError
from zmr.inputs import paths, whole
from zmr.protocol import limits
from zmr.status import columns
from zmr.text import iso_time, one_line, size, some_of

Row = dict[str, Any]


def _shares(fleet: Cluster) -> list[Row]:
    """Each with the names of its cars."""
    found = defaultdict[str, Row](lambda: {"on": [], "off": []})
    for car in fleet.status().workers:
        for share in car.shares:
            found[share]["on" if car.is_on else "off"].append(car.name)
    return [{"share": share} | found[share] for share in sorted(found)]


def show_shares(fleet: Cluster, *, as_json: bool) -> None:
    shares = _shares(fleet)
    if as_json:
        click.echo(json.dumps(shares, indent=2))
    elif shares:
        columns.show(["SHARE", "CARS", "ON", "OFF"], map(_share_row, shares))
    else:
        click.echo("No car shares a folder yet; start a worker with --share NAME=DIR.")


def _share_row(row: Row) -> list[object]:
    on = row["on"]
    off = row["off"]
    return [f"fleet://{row['share']}", len(on + off), some_of(on), some_of(off)]


def show_files(fleet: Cluster, path: str, *, as_json: bool) -> None:
    """The cars list them in a job of its own, which is in each owner's record as any other is."""
    if (in_share := paths.in_share(path)) is None:
        raise ValueError(f"give a path such as fleet://SHARE/*.csv, not {path!r}")
    share, _ = in_share
    shares = {row["share"]: row for row in _shares(fleet)}
    if (cars := shares.get(share)) is None:
        raise InputError(f"no car shares {share}; the fleet shares {some_of(shares) or 'nothing'}")
    if not cars["on"]:
        raise ClusterError(
            f"no car that shares {share} is on; these are off: {some_of(cars['off'])}"
        )
    found = zmr.run(
        whole.describe,
        None,
        zmr.paths(path),
        cluster=fleet,
        name="zmr ls",
        cars=cars["on"],
        partial=True,
        wait=limits.BROKER_PATIENCE,
        skip_bad_records=limits.MAX_SKIPS,
    )
    files = [
        {"name": name, "car": name.partition("/")[0], "bytes": length, "modified": iso_time(time)}
        for name, [(length, time)] in found.items()
    ]
    missing = sorted([*cars["off"], *found.missing])
    if as_json:
        skipped = [{"name": each.where, "error": each.error} for each in found.skipped]
        click.echo(json.dumps({"files": files, "missing": missing, "skipped": skipped}, indent=2))
        return
    for file in files:
        click.echo(f"{size(file['bytes']):>8}  {file['modified']}  {one_line(file['name'])}")
    for each in found.skipped:
        click.echo(f"Not listed: {one_line(each.where)}: {one_line(each.error)}", err=True)
    if missing:
        click.echo(f"Not listed, since they are away: {some_of(missing)}", err=True)
