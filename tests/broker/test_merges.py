import math

from msgspec.structs import replace

from tests.broker.script import Play
from zmr.core.jobs.ledgers import Trouble
from zmr.protocol.model import TaskId, TaskKind


def test_a_merge_of_other_attempts_does_not_count():
    """An earlier broker may have ordered one under the same number."""
    play = Play()
    for line in ("worker ada slots=2", "submit maps=2 combine", "ada finishes map 0"):
        play.do(line)
    assert play.do("ada finishes map 1") == ["to ada: run merge 0, reading from ada"]
    ada = play.nodes["ada"]
    [merge] = ada.orders.values()
    ada.untold[7] = replace(
        ada.outputs[0], attempt=7, task=merge.task, input_version=merge.input_version + 1
    )
    assert play.do("wait 0.25") == []
    play.do("ada finishes merge 0")
    [reduce] = ada.orders.values()
    assert [source.blob for source in reduce.inputs] == ada.outputs[-1].blobs


def test_merging_the_same_maps_again_is_no_progress():
    trouble = Trouble()
    for number in range(3):
        trouble.note_reached(TaskId(TaskKind.MERGE, number), math.inf)
    assert trouble.progress == 1
