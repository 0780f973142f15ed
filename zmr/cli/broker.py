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
from zmr.daemons import relay_process
from zmr.daemons.broker_database import BrokerDatabase
from zmr.daemons.fleet_broker import FleetBroker
from zmr.daemons.keeper_plan import KeeperPlan
from zmr.daemons.side_process import SideProcess
from zmr.daemons.standby import StandbyDaemon
from zmr.errors import Error
from zmr.net import credentials
from zmr.net.keys import Keys
from zmr.net.loop import Loop
from zmr.net.sockets import BROKER_PORT, RELAY_PORTS, Identity
from zmr.protocol.messages import Role
from zmr.protocol.model import Address
from zmr.status.web import Page, secret_path


def _claim_home() -> None:
    for _ in range(20):  # a client that looks for a broker holds the lock for an instant
        if home.lock(home.private(home.broker())) is not None:
            return
        time.sleep(0.01)
    raise Error(f"a broker already runs from {home.state()}; another needs its own ZMR_HOME")


def _show_page(
    loop: Loop, service: Callable[[], FleetBroker | None], *, port: int | None, served_by: str
) -> str:
    def fetch(job: str) -> bytes:
        facts = Future[bytes | None]()

        def gather() -> None:
            serving = service()
            fleet = serving.core.status.fleet(loop.now, chosen=job) if serving else None
            facts.set_result(json.encode(fleet) if fleet else None)

        loop.call(gather)
        if (found := facts.result()) is None:
            raise Error("this standby isn't serving; the broker has the status")
        return found

    def client_token() -> bytes | None:
        serving = service()
        return serving.core.members.roster.secrets[Role.CLIENT] if serving else None

    page = Page(fetch, port, client_token=client_token, served_by=served_by)
    threading.Thread(target=page.serve_forever, args=[60], daemon=True).start()
    log.write("info", "status page", url=page.url)
    return page.url


def _invite(database: BrokerDatabase, url: str) -> None:
    """Only a terminal sees the token and the page's secret: anything else may be a log."""
    if sys.stdout.isatty():
        line = f"zmr-worker --join {database.token(Role.WORKER).text()}"
        url += secret_path(database.token(Role.CLIENT).secret)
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
    relay: socket.socket,
    web: int | None,
    disk: int | None,
) -> None:
    keys = Keys.new()
    service = FleetBroker(daemon.loop, database, address, relay=relay, keeper=keys.public)
    with closing(service):
        plan = KeeperPlan(
            keys=keys,
            broker_key=database.keys().public,
            broker=Address(address.host, service.socket.port),
            folder=os.fsencode(home.broker() / "keeper"),
            disk=disk,
        )
        url = _show_page(daemon.loop, lambda: service, port=web, served_by="The broker")
        _invite(database, url)
        with closing(SideProcess(daemon.loop, "keeper", first_words=[plan])) as keeper:

            def turn() -> None:
                keeper.keep_running()
                service.turn()

            daemon.run(turn)


def _stand_by(
    daemon: common.DaemonLoop,
    database: BrokerDatabase,
    address: Address,
    *,
    relay: socket.socket,
    web: int | None,
) -> None:
    stored = credentials.load(folder := home.state() / "standby")
    if (token := membership.find_token(Role.STANDBY, None, stored)) is None:
        raise Error("a standby needs ZMR_TOKEN, from `zmr token standby` on the broker's machine")
    if database.keys().public != token.broker and database.members():
        raise Error(f"{home.broker()} holds another fleet; give the standby its own ZMR_HOME")
    connection = membership.connection(
        Identity(stored.keys), token=token, broker=None, stored=stored, host=address.host
    )
    connection.remember = partial(credentials.note, folder, token)
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    with socket.create_server(
        address, family=family
    ) as trial:  # better to fail now than when it is needed
        connection.ports = [trial.getsockname()[1]]
    name = f"{socket.gethostname()}-standby"
    standby = StandbyDaemon(daemon.loop, connection, database, relay=relay, name=name)
    with closing(standby):
        _show_page(daemon.loop, lambda: standby.broker, port=web, served_by="The standby")
        daemon.run(standby.turn)


@click.command(cls=common.Command, context_settings=common.SETTINGS)
@common.bind
@click.option("--port", metavar="N", type=common.PORT, default=BROKER_PORT, show_default=True)
@click.option(
    "--relay-port",
    metavar="N",
    type=common.PORT,
    help="For machines that can't reach each other.  [default: the last free from 7498]",
)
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
def main(
    bind: str, port: int, relay_port: int | None, web: int | None, disk: int | None, standby: bool
) -> None:
    """Coordinate a fleet. Run this on one car."""
    if standby and disk:
        raise ValueError("a standby keeps no detached jobs, so it takes no --disk")
    _claim_home()
    daemon = common.DaemonLoop()
    database = BrokerDatabase()
    address = Address(bind, port)
    usual = [number for number in RELAY_PORTS if number != port or not number]
    relay = relay_process.listen(bind, usual if relay_port is None else [relay_port])
    if standby:
        _stand_by(daemon, database, address, relay=relay, web=web)
        return
    _serve(daemon, database, address, relay=relay, web=web, disk=disk)
