"""`zmr-broker`."""

import sys
import time
from contextlib import closing

import click

from zmr import home, log
from zmr.broker.service import Service
from zmr.broker.state import State
from zmr.cli import common
from zmr.errors import Error
from zmr.net.sockets import BROKER_PORT
from zmr.protocol.messages import Role
from zmr.protocol.work import Address


def _claim_home() -> None:
    for _ in range(20):  # a client that looks for a broker holds the lock for an instant
        if home.lock(home.private(home.broker())) is not None:
            return
        time.sleep(0.01)
    raise Error(f"a broker already runs from {home.state()}; another needs its own ZMR_HOME")


def _invite(state: State) -> None:
    """Only a terminal sees the token: anything else may be a log."""
    if sys.stdout.isatty():
        line = f"zmr-worker --join {state.token(Role.WORKER).text()}"
        click.echo(f"\nOn each of the other cars, run:\n\n  {line}\n")
    else:
        log.write("info", "to add a car, run `zmr token worker` here and `zmr-worker --join` there")


@click.command(cls=common.Command, context_settings=common.SETTINGS)
@common.bind
@click.option("--port", metavar="N", type=common.PORT, default=BROKER_PORT, show_default=True)
@common.version
def main(bind: str, port: int) -> None:
    """Coordinate a fleet. Run this on one car."""
    _claim_home()
    daemon, state = common.Daemon(), State()
    with closing(Service(daemon.loop, state, Address(bind, port))) as service:
        _invite(state)
        daemon.run(service.turn)
