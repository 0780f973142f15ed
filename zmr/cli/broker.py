"""`zmr-broker`."""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from functools import partial

import click
from msgspec import json

from zmr import home, log, membership
from zmr.cli import common
from zmr.daemons.broker_database import BrokerDatabase
from zmr.daemons.fleet_broker import FleetBroker
from zmr.daemons.keeper_process import KeeperPlan, KeeperProcess
from zmr.daemons.standby import StandbyDaemon
from zmr.errors import Error
from zmr.net import credentials
from zmr.net.keys import Keys
from zmr.net.loop import Loop
from zmr.net.sockets import BROKER_PORT, Identity
from zmr.protocol.messages import Role
from zmr.protocol.model import Address
from zmr.status.web import Page


def _claim_home() -> None:
    for _ in range(20):  # a client that looks for a broker holds the lock for an instant
        if home.lock(home.private(home.broker())) is not None:
            return
        time.sleep(0.01)
    raise Error(f"a broker already runs from {home.state()}; another needs its own ZMR_HOME")


def _show_page(loop: Loop, service: Callable[[], FleetBroker | None], port: int | None) -> str:
    def fetch(job: str) -> bytes:
        facts = Future[bytes | None]()

        def gather() -> None:
            serving = service()
            found = json.encode(serving.core.facts(loop.now, job)) if serving else None
            facts.set_result(found)

        loop.call(gather)
        if (found := facts.result()) is None:
            raise Error("this is a standby; the broker has the status")
        return found

    page = Page(fetch, port)
    threading.Thread(target=page.serve_forever, args=[60], daemon=True).start()
    log.write("info", "status page", url=page.url)
    return page.url


def _invite(database: BrokerDatabase, url: str) -> None:
    """Only a terminal sees the token: anything else may be a log."""
    if sys.stdout.isatty():
        line = f"zmr-worker --join {database.token(Role.WORKER).text()}"
        click.echo(
            f"\nOn each of the other cars, run:\n\n  {line}\n\nThe status page is at {url}\n"
        )
    else:
        log.write("info", "to add a car, run `zmr token worker` here and `zmr-worker --join` there")


def _serve(
    daemon: common.DaemonLoop,
    database: BrokerDatabase,
    address: Address,
    *,
    web: int | None,
    disk: int | None,
) -> None:
    keys = Keys.new()
    with closing(FleetBroker(daemon.loop, database, address, keeper=keys.public)) as service:
        plan = KeeperPlan(
            keys=keys,
            broker_key=database.keys().public,
            broker=Address(address.host, service.socket.port),
            folder=os.fsencode(home.broker() / "keeper"),
            disk=disk,
        )
        _invite(database, _show_page(daemon.loop, lambda: service, web))
        with closing(KeeperProcess(daemon.loop, plan)) as keeper:

            def turn() -> None:
                keeper.keep_running()
                service.turn()

            daemon.run(turn)


def _stand_by(
    daemon: common.DaemonLoop, database: BrokerDatabase, address: Address, web: int | None
) -> None:
    stored = credentials.load(folder := home.state() / "standby")
    if (token := membership.find_token(Role.STANDBY, None, stored)) is None:
        raise Error("a standby needs ZMR_TOKEN, from `zmr token standby` on the broker's machine")
    if database.keys().public != token.broker and database.members():
        raise Error(f"{home.broker()} holds another fleet; give the standby its own ZMR_HOME")
    connection = membership.connection(
        Identity(stored.keys), token=token, broker=None, stored=stored, host=address.host
    )
    connection.remember = partial(credentials.note, folder, token.text())
    with socket.create_server(address) as trial:  # better to fail now than when it is needed
        connection.ports = [trial.getsockname()[1]]
    with closing(
        StandbyDaemon(daemon.loop, connection, database, name=f"{socket.gethostname()}-standby")
    ) as standby:
        _show_page(daemon.loop, lambda: standby.broker, web)
        daemon.run(standby.turn)


@click.command(cls=common.Command, context_settings=common.SETTINGS)
@common.bind
@click.option("--port", metavar="N", type=common.PORT, default=BROKER_PORT, show_default=True)
@click.option(
    "--web",
    metavar="PORT",
    type=common.PORT,
    help="The status page's, on loopback.  [default: 7469]",
)
@click.option(
    "--disk",
    metavar="SIZE",
    type=common.size,
    help="For detached jobs, their parts and their results.  [default: half of what is free]",
)
@click.option(
    "--standby",
    is_flag=True,
    help="Serve only while the fleet's broker is silent. The first time, set ZMR_TOKEN to what "
    "`zmr token standby` prints.",
)
@common.version
def main(bind: str, port: int, web: int | None, disk: int | None, standby: bool) -> None:
    """Coordinate a fleet. Run this on one car."""
    if standby and disk:
        raise ValueError("a standby keeps no detached jobs, so it takes no --disk")
    _claim_home()
    daemon = common.DaemonLoop()
    database = BrokerDatabase()
    address = Address(bind, port)
    if standby:
        _stand_by(daemon, database, address, web)
        return
    _serve(daemon, database, address, web=web, disk=disk)
