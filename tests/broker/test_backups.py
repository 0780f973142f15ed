"""Scheduling, in simulated time and with no faults."""

import pytest

from tests.sim.story import Story
from zmr.protocol.messages import Summary


def calm(seed, seconds):
    story = Story(seed)
    for job in story.jobs.values():
        job.poison, job.deaths, job.seconds, job.spec.task_timeout = set(), 0, seconds, 1000
    assert story.world.run_until(lambda: len(story.client.ends) == len(story.jobs), 1000)
    assert all(isinstance(ended.end, Summary) for ended in story.client.ends.values())
    return [ended.end.stats for ended in story.client.ends.values()]


@pytest.mark.parametrize("unit", [0.1, 1, 10])
def test_tasks_that_differ_by_up_to_three_times_get_no_backup(unit):
    for seed in range(15):
        for stats in calm(seed, lambda rng: unit * rng.choice([1, 3])):
            assert stats.backups == 0
