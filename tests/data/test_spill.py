from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import strategies
from tests.jobs import itself, plain_loop
from zmr.data.blocks import Block, BlockWriter, read_blocks
from zmr.data.codec import Codec
from zmr.data.keys import in_order
from zmr.data.memory import Budget
from zmr.data.spill import Sorter, Spooled
from zmr.store.blobs import Spool

names = count()


@given(st.lists(st.lists(st.integers(), min_size=1, max_size=40), max_size=20))
def test_groups_survive_being_cut_into_blocks(tmp_path, lists):
    writer = BlockWriter(Spool(str(tmp_path / "blocks")), Codec(), int)
    writer.write_groups(list(range(len(lists))), lists)
    found = [[] for _ in lists]
    for block in read_blocks(writer.local().extents, Codec()):
        for key, values in block.groups():
            found[key] += values
    assert found == lists


@given(st.lists(strategies.keys, min_size=1, max_size=5), st.lists(st.integers(0, 4), max_size=70))
def test_a_merge_of_many_runs_keeps_each_keys_values_in_order(tmp_path, keys, picks):
    pairs = [(keys[pick % len(keys)], number) for number, pick in enumerate(picks)]
    sorter = Sorter(str(tmp_path / str(next(names))), Codec(), Budget(0), int)
    for key, value in pairs:
        sorter.add(Block([key], False, [value]))
    expected = plain_loop(itself, None, pairs)
    assert [(key, list(vs)) for key, vs in sorter] == [(k, expected[k]) for k in in_order(expected)]
    sorter.close()


def test_values_on_disk_are_a_sequence(tmp_path):
    expected = [f"{n:0100}" for n in range(20_000)]
    spool = Spool(str(tmp_path / "values"))
    values = Spooled([expected[:5], expected[5:]], spool, Codec())
    assert (len(values), values[0], values[-1]) == (20_000, expected[0], expected[-1])
    assert values[7000:7003] == expected[7000:7003]
    assert list(values) == list(values) == list(reversed(values))[::-1] == expected
    with pytest.raises(IndexError):
        values[20_000]
    spool.close(keep=False)
    assert not list(tmp_path.iterdir())
