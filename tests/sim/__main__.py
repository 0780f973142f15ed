"""Play many seeds, or replay one with every message shown."""

import argparse
import multiprocessing
import sys
from collections import Counter

from tests.sim.detached_story import DetachedStory
from tests.sim.story import Story
from tests.sim.week import Week


def play(seed):
    """Gives the kinds of end that its jobs came to, and what went wrong, if anything did."""
    try:
        return [type(end).__name__ for end in story(seed).play()], None
    except Exception as error:
        return [], f"seed {seed}: {error!r:.300}"


parser = argparse.ArgumentParser("tools/sim", description=__doc__)
parser.add_argument("--seeds", type=int, default=10_000, help="how many")
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--replay", type=int, metavar="SEED")
parser.add_argument("--week", action="store_true", help="play 1,000 cars that are mostly off")
parser.add_argument("--detached", action="store_true", help="tell stories of detached jobs")
options = parser.parse_args()
story = DetachedStory if options.detached else Story
if options.week:
    week = Week(seed=options.first)
    summary = week.play()
    days = week.world.now / 86_400
    print(f"Exact over {len(summary.cars):,} cars, in {days:.1f} days and {week.trips:,} trips")
    print(f"{len(week.late)} were not in by the end of their first contact after their maps")
    sys.exit(bool(week.late))
if options.replay is not None:
    story(options.replay, tracing=True).play()
    sys.exit()
seeds = range(options.first, options.first + options.seeds)
failed = 0
ends = Counter()
with multiprocessing.get_context("fork").Pool() as pool:
    for kinds, failure in pool.imap(play, seeds, 20):
        ends.update(kinds)
        if failure:
            print(failure, flush=True)
            failed += 1
print("Their ends:", ", ".join(f"{count} {kind}" for kind, count in ends.most_common()))
print(f"{len(seeds) - failed} passed, {failed} failed")
sys.exit(bool(failed))
