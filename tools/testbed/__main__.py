"""Start a broker and some cars in network namespaces, and run a command as their client."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile

from tools.testbed import network
from tools.testbed.fleet import Fleet
from tools.testbed.timetable import WAYS, Timetable, parse_turns

parser = argparse.ArgumentParser("tools/fleet", description=__doc__)
parser.add_argument("--cars", type=int, default=3)
parser.add_argument("--rate", help="of every link, such as 20mbit")
parser.add_argument("--loss", type=float, default=0, help="percent of packets dropped")
parser.add_argument(
    "--delay", type=float, metavar="MS", help="added to the round trip of each car's link"
)
parser.add_argument("--nat", action="store_true", help="put each car and the client behind its own")
parser.add_argument("--cut", type=float, metavar="SECONDS", help="cut off a random car this often")
parser.add_argument("--hide", action="append", default=[], metavar="DIR", help="from the cars")
parser.add_argument(
    "--share",
    action="append",
    default=[],
    metavar="NAME=DIR",
    help="car1 shares a copy of DIR/car1 as NAME, and so on",
)
parser.add_argument(
    "--timetable",
    type=parse_turns,
    metavar="CARS:SECONDS,...",
    help="who is there, for how long, over and over; such as car1:6,car2+car3:6,:2",
)
parser.add_argument("--away", choices=WAYS, default="off", help="what the other cars are meanwhile")
parser.add_argument(
    "--kill-broker", action="store_true", help="and restart it, in each turn that has no car"
)
parser.add_argument("command", nargs=argparse.REMAINDER, help="by default, a shell")
options = parser.parse_args()
names = [f"car{number}" for number in range(1, options.cars + 1)]
if strangers := {car for cars, _ in options.timetable or () for car in cars}.difference(names):
    parser.error(f"there is no {min(strangers)}; raise --cars")
if options.timetable and options.cut:
    parser.error("give --timetable or --cut, not both")
for share in options.share:
    if not os.path.isdir(share.partition("=")[2]):
        parser.error(f"--share takes NAME=DIR, not {share!r}")
if reason := network.unavailable():
    sys.exit(reason)


def copy_shares(fleet, car):
    """Gives the worker's options."""
    for share in options.share:
        name, _, source = share.partition("=")
        copy = fleet.folder / car / name
        copy.mkdir()
        if os.path.isdir(f"{source}/{car}"):
            shutil.copytree(f"{source}/{car}", copy, dirs_exist_ok=True)
        yield f"--share={name}={copy}"


hidden = list(map(os.path.abspath, options.hide))
with (
    tempfile.TemporaryDirectory(prefix="zmr-fleet-") as folder,
    Fleet(folder, namespaces=True, hidden=hidden) as fleet,
):
    for name in ["broker", "client", *names]:
        if options.nat and name != "broker":
            fleet.behind_nat(name)
        link = fleet.host(name).uplink
        if options.rate:
            link.shape(options.rate)
        if options.delay and name in names:
            link.delay(options.delay / 1000)
    timetable = Timetable(
        fleet, {car: list(copy_shares(fleet, car)) for car in names}, options.away
    )
    timetable.enrol()
    fleet.network.lose(options.loss)
    print(f"{options.cars} cars have joined; their homes and logs are in {folder}", file=sys.stderr)
    if options.timetable:
        timetable.only()
    client = fleet.start(
        "client",
        *["env", f"--chdir={os.getcwd()}", *(options.command or [os.environ.get("SHELL", "sh")])],
        env={"ZMR_TOKEN": fleet.token("client")},
        **dict.fromkeys(["stdin", "stdout", "stderr"]),
    )
    while client.returncode is None:
        try:
            if options.timetable:
                timetable.follow(options.timetable, until=client, kill_broker=options.kill_broker)
            client.wait(options.cut)
        except subprocess.TimeoutExpired:
            fleet.network.cut([fleet.host(random.choice(names))])
        except KeyboardInterrupt:
            pass  # The client has had it too.
sys.exit(client.returncode)
