import pytest

from tests.sim.story import Story


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_fifty_seeds(first):
    for seed in range(first, first + 50):
        try:
            Story(seed).play()
        except Exception as error:
            error.add_note(f"tools/sim --replay {seed}")
            raise


def test_a_seed_always_tells_the_same_story(capsys):
    def transcript():
        Story(7, trace=True).play()
        return [line.split("(")[0] for line in capsys.readouterr().out.splitlines()]

    assert transcript() == transcript() != []
