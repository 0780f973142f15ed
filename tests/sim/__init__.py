"""The simulator: the real cores in made-up loops, on a made-up network, all from one seed.

Start with `story.py`, which draws a fleet, its jobs and its mishaps, and has `oracle.py` judge the
end. `detached_story.py` does the same for jobs that the keeper owns.
"""
