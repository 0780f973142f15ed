"""Play many seeds, or replay one with every message shown."""

import argparse
import multiprocessing
import sys

from tests.sim.story import Story


def failure(seed):
    try:
        Story(seed).play()
    except Exception as error:
        return f"seed {seed}: {error!r:.200}"
    return None


parser = argparse.ArgumentParser("tools/sim", description=__doc__)
parser.add_argument("--seeds", type=int, default=10_000, help="how many")
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--replay", type=int, metavar="SEED")
options = parser.parse_args()
if options.replay is not None:
    Story(options.replay, trace=True).play()
    sys.exit()
seeds, failed = range(options.first, options.first + options.seeds), 0
with multiprocessing.get_context("fork").Pool() as pool:
    for line in filter(None, pool.imap(failure, seeds, 20)):
        print(line, flush=True)
        failed += 1
print(f"{len(seeds) - failed} passed, {failed} failed")
sys.exit(bool(failed))
