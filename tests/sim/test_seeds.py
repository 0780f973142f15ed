import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.sim.story import Story

SEEDS = 300


@pytest.mark.parametrize("first", range(0, SEEDS, 50))
def test_fifty_seeds(first):
    ends = []
    for seed in range(first, first + 50):
        try:
            ends += Story(seed).play()
        except Exception as error:
            error.add_note(f"tools/sim --replay {seed}")
            raise
    failed = sum(isinstance(end, Exception) for end in ends)
    assert 0 < failed < len(ends) / 2


def test_a_seed_always_tells_the_same_story():
    """Also in another process, whose sets are in another order."""

    def transcript(hash_seed):
        command = [sys.executable, "-m", "tests.sim", "--replay", "7"]
        out = subprocess.check_output(command, cwd=ROOT, env={"PYTHONHASHSEED": hash_seed})
        return [line.split(b"(")[0] for line in out.splitlines()]

    assert transcript("1") == transcript("2") != []


@pytest.mark.slow
def test_these_seeds_run_nearly_every_line_of_the_core(tmp_path):
    (script := tmp_path / "play.py").write_text(
        f"from tests.sim.story import Story\nfor seed in range({SEEDS}): Story(seed).play()"
    )
    env = {"PYTHONPATH": str(ROOT), "COVERAGE_FILE": str(tmp_path / "lines")}
    for command in (
        ["run", "--source=zmr/core", script],
        ["report", "--fail-under=97", "--precision=2"],
    ):
        subprocess.run([sys.executable, "-m", "coverage", *command], cwd=ROOT, env=env, check=True)
