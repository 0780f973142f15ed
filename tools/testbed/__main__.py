"""Start a broker and some cars in network namespaces, and run a command as their client."""

import argparse
import os
import random
import subprocess
import sys
import tempfile

from tools.testbed import network
from tools.testbed.fleet import Fleet

parser = argparse.ArgumentParser("tools/fleet", description=__doc__)
parser.add_argument("--cars", type=int, default=3)
parser.add_argument("--rate", help="of every link, such as 20mbit")
parser.add_argument("--loss", type=float, default=0, help="percent of packets dropped")
parser.add_argument("--cut", type=float, metavar="SECONDS", help="cut off a random car this often")
parser.add_argument("--hide", action="append", default=[], metavar="DIR", help="from the cars")
parser.add_argument("command", nargs=argparse.REMAINDER, help="by default, a shell")
options = parser.parse_args()
if reason := network.unavailable():
    sys.exit(reason)

hidden = list(map(os.path.abspath, options.hide))
with (
    tempfile.TemporaryDirectory(prefix="zmr-fleet-") as folder,
    Fleet(folder, namespaces=True, hidden=hidden) as fleet,
):
    cars = [fleet.host(f"car{number}") for number in range(1, options.cars + 1)]
    for host in [fleet.host("broker"), fleet.host("client"), *cars] if options.rate else ():
        host.shape(options.rate)
    fleet.up(options.cars).host("client")
    fleet.network.lose(options.loss)
    print(f"{options.cars} cars have joined; their homes and logs are in {folder}", file=sys.stderr)
    client = fleet.start(
        "client",
        *["env", f"--chdir={os.getcwd()}", *(options.command or [os.environ.get("SHELL", "sh")])],
        env={"ZMR_TOKEN": fleet.token("client")},
        **dict.fromkeys(["stdin", "stdout", "stderr"]),
    )
    while client.returncode is None:
        try:
            client.wait(options.cut)
        except subprocess.TimeoutExpired:
            fleet.network.cut([random.choice(cars)])
        except KeyboardInterrupt:
            pass  # the client has had it too
sys.exit(client.returncode)
