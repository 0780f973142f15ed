"""What the three commands share."""

import ipaddress
import os
import re
import signal
from collections.abc import Callable
from typing import Any

import click

from zmr import log, resources
from zmr.errors import Error
from zmr.net.loop import Loop
from zmr.net.sockets import ANY
from zmr.text import printable
from zmr.version import __version__

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
version = click.version_option(__version__, message="zmr %(version)s")


class Command(click.Command):
    """A user's mistake gets a line and an exit code, never a traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except ValueError as error:
            raise click.UsageError(printable(str(error)), context) from None
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            raise click.ClickException(printable(str(error))) from None


bind = click.option(
    "--bind",
    metavar="ADDR",
    default=ANY,
    type=lambda text: str(ipaddress.ip_address(text.replace("localhost", "127.0.0.1"))),
    help="Listen on this address alone.",
)
broker = click.option(
    "--broker", metavar="HOST:PORT", help="Where the broker is, if mDNS can't say. Or ZMR_BROKER."
)
PORT = click.IntRange(0, 65535)


def size(given: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(I?))?B?", given.strip().upper())
    base = 1024 if match and match[3] else 1000
    size = float(match[1]) * base ** " KMGT".index(match[2] or " ") if match else 0
    if not 10**6 <= size < 1 << 60:
        raise ValueError(f"{given!r} is not a size of at least 1M, such as 500M, 2G or 2GiB")
    return int(size)


class DaemonLoop:
    """Turns on logging, and runs a loop until SIGTERM or Ctrl-C."""

    def __init__(self) -> None:
        os.umask(0o077)
        resources.allow_many_descriptors()
        log.start()
        self.loop = Loop()
        self.stopped = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)

    def run(self, turn: Callable[[], object]) -> None:
        while not self.stopped:
            turn()

    def _stop(self, *_: object) -> None:
        self.stopped = True
        self.loop.wake()
