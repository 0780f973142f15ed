"""`zmr-worker`."""

import os
import re
import shutil
import socket
import sys
import time
from contextlib import closing
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from typing import NoReturn

import click

from zmr import home, log, membership, resources, text
from zmr.cli import common
from zmr.daemons.worker import WorkerDaemon
from zmr.errors import Error
from zmr.net import credentials
from zmr.net.credentials import Credentials
from zmr.net.keys import Token
from zmr.net.sockets import Identity
from zmr.process import shares
from zmr.process.settings import Settings, budget_for
from zmr.protocol import limits
from zmr.protocol.messages import Role
from zmr.protocol.tasks import OwnersLimits


def _claim_identity(name: str | None) -> Path:
    """Several workers may share a home. One that is given a name takes no other's folder."""
    root = home.private(home.state() / "workers")
    for folder in (home.private(root / str(number)) for number in count(1)):
        stored = credentials.find(folder)
        if (not name or not stored or stored.name in ("", name)) and home.lock(folder) is not None:
            return folder
    raise AssertionError


def _labels(options: tuple[str, ...]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for option in options:
        key, _, value = option.partition("=")
        if not re.fullmatch(r"\w[\w.-]*", key) or not value or key in labels:
            raise ValueError(f"--label takes KEY=VALUE, with each KEY a new word, not {option!r}")
        if max(len(key), len(value)) > limits.MAX_NAME or not value.isprintable():
            raise ValueError(
                f"a label's key and value are up to {limits.MAX_NAME} plain characters"
            )
        labels[key] = value
    if len(labels) > limits.MAX_LABELS:
        raise ValueError(f"a car may have {limits.MAX_LABELS} labels")
    return labels


def _default_memory(slots: int) -> int:
    lent = resources.memory() // 2
    least = min(lent, 256 * limits.MB)  # With less, a task could hardly import its libraries.
    return max(lent // slots, least)


def _sandbox() -> str:
    from zmr.process.sandbox import confine, readable_paths

    for private in (home.state().resolve(), home.cache().resolve()):
        if any(
            private.is_relative_to(os.path.realpath(path)) for path in readable_paths.libraries()
        ):
            raise ValueError(
                f"tasks could read {private}, among the libraries; set ZMR_HOME elsewhere"
            )
    return confine.choose()


def _start_again_without(join: str) -> NoReturn:
    """Any user can read a process's arguments. The new process has this one's id."""
    reading, writing = os.pipe()
    os.write(writing, os.fsencode(join)[:1000])
    os.set_inheritable(reading, True)
    given = sys.argv[1:]
    kept = [
        word
        for before, word in pairwise(["", *given])
        if "--join" not in (before, word.partition("=")[0])
    ]
    # By its own name if it can be, which is what `ps` and `pkill` go by.
    is_a_program = os.access(sys.argv[0], os.X_OK)
    python = [sys.executable, *sys.orig_argv[1 : -len(given)]]
    command = [*(sys.argv[:1] if is_a_program else python), f"--join-from={reading}", *kept]
    os.execv(command[0], command)


def _token(join: str | None, stored: Credentials) -> Token:
    deadline = (
        time.monotonic() + limits.BROKER_PATIENCE
    )  # for a broker that is starting in this home
    while (token := membership.find_token(Role.WORKER, join, stored)) is None:
        if time.monotonic() > deadline:
            raise Error(
                "this worker has no token; run `zmr token worker` on the broker's machine, "
                "then `zmr-worker --join TOKEN` here"
            )
        time.sleep(0.05)
    return token


@click.command(cls=common.Command, context_settings=common.SETTINGS)
@click.option("--join", metavar="TOKEN", help="Needed the first time only. Or ZMR_TOKEN.")
@click.option("--join-from", type=int, hidden=True)
@common.broker
@click.option("--name", help="This car's name in the fleet.  [default: its host name]")
@click.option(
    "--slots",
    metavar="N",
    type=click.IntRange(1, 4096),
    help="Tasks at once.  [default: its cores]",
)
@click.option(
    "--share", metavar="NAME=DIR", multiple=True, help="Let jobs read DIR as fleet://NAME."
)
@click.option(
    "--label", metavar="KEY=VALUE", multiple=True, help="Let jobs choose this car with cars=."
)
@common.bind
@click.option("--port", metavar="N", type=common.PORT, help="[default: the first free from 7471]")
@click.option(
    "--memory",
    metavar="SIZE",
    type=common.size,
    help="For each task, such as 500M.  [default: half the RAM, shared between the slots]",
)
@click.option(
    "--disk",
    metavar="SIZE",
    type=common.size,
    help="For all jobs together.  [default: half of what is free]",
)
@click.option("--no-sandbox", is_flag=True, help="Let jobs do all that this user can.")
@common.version
def main(
    join: str | None,
    join_from: int | None,
    broker: str | None,
    name: str | None,
    slots: int | None,
    share: tuple[str, ...],
    label: tuple[str, ...],
    bind: str,
    port: int | None,
    memory: int | None,
    disk: int | None,
    no_sandbox: bool,
) -> None:
    """Lend this car's cores, and any folders that you share, to a fleet."""
    if join:
        _start_again_without(join)
    if join_from is not None:
        with open(join_from, "rb") as pipe:
            join = os.fsdecode(pipe.read())
    shared = shares.parse(share)
    labels = _labels(label)
    sandbox = "" if no_sandbox else _sandbox()
    stored = credentials.load(folder := _claim_identity(name))
    if stored.token:  # An earlier release kept the token itself.
        stored = stored.joined_by(Token.parse(stored.token))
    token = _token(join, stored)
    stored.name = os.fsencode(name or stored.name or socket.gethostname()).decode(errors="replace")
    # That of this home's broker is read each time. Programs that the worker starts need none.
    is_given = bool(os.environ.pop("ZMR_TOKEN", None) or join)
    if is_given and not stored.has_a_fleet:  # One that is there gives way only to one that works.
        stored = stored.joined_by(token)
    credentials.save(folder, stored)
    connection = membership.connection(
        Identity(stored.keys), token=token, broker=broker, stored=stored, host=bind
    )
    connection.remember = partial(credentials.note, folder, token if is_given else None)
    connection.ports = connection.ports if port is None else [port]
    slots = slots or resources.cores()
    cache = home.private(home.cache())
    lent = OwnersLimits(
        memory=memory or _default_memory(slots),
        disk=disk or max(shutil.disk_usage(cache).free // 2, limits.MB),
    )
    settings = Settings(
        name=stored.name[:100],
        slots=slots,
        environments=cache / "environments",
        shares=shared,
        labels=labels,
        sandbox=sandbox,
        owners_limits=lent,
        record=folder / "jobs.jsonl",
        mounts=folder / "mounts.json",
        budget=budget_for(lent.memory),
    )
    daemon = common.DaemonLoop()
    with (
        closing(home.Scratch(of_worker=stored.keys.public[:16])) as scratch,
        closing(WorkerDaemon(daemon.loop, connection, settings, scratch.path)) as worker,
    ):
        log.write(
            "info",
            "worker started",
            port=worker.sockets.port,
            sandbox=sandbox or "none",
            slots=slots,
            memory=text.size(lent.memory),
            disk=text.size(lent.disk),
        )
        try:
            daemon.run(worker.turn)
        except Error as refusal:
            log.write("error", "refused", reason=str(refusal))
            fix = f"If its key was removed or copied, delete {folder} and pass --join"
            raise Error(f"{refusal}. {fix}") from None
