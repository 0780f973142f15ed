import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.sim.detached_story import DetachedStory
from tests.sim.story import Story

SEEDS = {Story: 300, DetachedStory: 200}


@pytest.mark.parametrize(
    ("story", "first"),
    [
        pytest.param(story, first, marks=[pytest.mark.slow] if first else [])
        for story, seeds in SEEDS.items()
        for first in range(0, seeds, 50)
    ],
)
def test_fifty_seeds(story, first):
    ends = []
    for seed in range(first, first + 50):
        try:
            ends += story(seed).play()
        except Exception as error:
            error.add_note(f"tools/sim --replay {seed}" + " --detached" * (story is DetachedStory))
            raise
    failed = sum(isinstance(end, Exception) for end in ends)
    assert 0 < failed < len(ends) / 2


@pytest.mark.parametrize("seed", [8058, 13188, 14186])
def test_seeds_of_detached_jobs_that_once_hung(seed):
    assert DetachedStory(seed).play()


@pytest.mark.parametrize("options", [[], ["--detached"]])
def test_a_seed_always_tells_the_same_story(options):
    """Also in another process, whose sets are in another order."""

    def transcript(hash_seed):
        command = [sys.executable, "-m", "tests.sim", "--replay", "7", *options]
        out = subprocess.check_output(command, cwd=ROOT, env={"PYTHONHASHSEED": hash_seed})
        return [line.split(b"(")[0] for line in out.splitlines()]

    assert transcript("1") == transcript("2") != []


@pytest.mark.slow
def test_these_seeds_run_nearly_every_line_of_the_core(tmp_path):
    (script := tmp_path / "play.py").write_text(
        "from tests.sim.test_seeds import SEEDS\n"
        "[story(seed).play() for story in SEEDS for seed in range(SEEDS[story])]"
    )
    env = {"PYTHONPATH": str(ROOT), "COVERAGE_FILE": str(tmp_path / "lines")}
    for command in (
        ["run", "--source=zmr/core", script],
        ["report", "--fail-under=97", "--precision=2"],
    ):
        subprocess.run([sys.executable, "-m", "coverage", *command], cwd=ROOT, env=env, check=True)
