import random
from contextlib import closing
from functools import partial
from itertools import chain, count, cycle, islice
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import strategies
from tests.jobs import itself, plain_loop
from zmr.data.blocks import Block, BlockWriter, read_blocks
from zmr.data.codec import Codec
from zmr.data.groups import Groups
from zmr.data.keys import canonical_key
from zmr.data.merging import windows
from zmr.data.repeats import Repeats
from zmr.data.runs import RunWriter
from zmr.data.sorter import Sorter
from zmr.data.spooled import Spooled
from zmr.store.blobs import Spool

DICE = random.Random(0)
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


def sorted_groups(folder, runs, *, page, budget, kinds=("single",)):
    """Write each list of pairs as one map's output, and merge them as a reduce does."""
    outputs = []
    for pairs, kind in zip(runs, cycle(kinds)):
        spool = Spool(str(folder / str(next(names))))
        groups = Groups()
        groups.add(pairs)
        if kind == "bare":
            writer = BlockWriter(spool, Codec(), int, most_values=page)
            writer.write_groups(*groups.take())
        else:
            writer = RunWriter(spool, Codec(), int)
            flat = [key for key, _ in pairs], [value for _, value in pairs]
            with mock.patch("zmr.data.runs._FEWEST_VALUES", page):
                writer.write_run(
                    *(flat if kind == "single" else groups.take()), grouped=kind != "single"
                )
        outputs.append(writer.local())
        spool.close(keep=True)
    stem = str(folder / str(next(names)))
    with closing(Sorter(outputs, stem=stem, codec=Codec(), budget=budget, tick=int)) as sorter:
        return [(key, list(values)) for block in sorter.blocks() for key, values in block.groups()]


@settings(max_examples=200)
@given(
    keys=st.lists(strategies.keys | st.integers(0, 9), min_size=1, max_size=12),
    picks=st.lists(st.lists(st.integers(0, 11), max_size=20), max_size=20),
    page=st.integers(1, 6),
    budget=st.sampled_from([0, 10_000, 1 << 30]),
    kinds=st.lists(st.sampled_from(["single", "grouped", "bare"]), min_size=1, max_size=3),
)
def test_a_merge_keeps_each_keys_values_in_order(tmp_path, keys, picks, page, budget, kinds):
    numbers = count()
    runs = [[(keys[pick % len(keys)], next(numbers)) for pick in run] for run in picks]
    expected = plain_loop(itself, None, chain.from_iterable(runs))
    found = sorted_groups(tmp_path, runs, page=page, budget=budget, kinds=kinds)
    assert found == sorted(expected.items(), key=lambda group: canonical_key(group[0]))


def test_all_nans_meet_across_pages_and_runs(tmp_path):
    runs = [[(float("nan"), 2 * n), (1.5, n), (float("nan"), 2 * n + 1)] for n in range(5)]
    [numbers, (nan, values)] = sorted_groups(tmp_path, runs, page=1, budget=1 << 30)
    assert (numbers, nan != nan, values) == ((1.5, [0, 1, 2, 3, 4]), True, list(range(10)))


def test_a_window_holds_few_of_many_runs_keys():
    rng = random.Random(0)
    runs = [sorted(rng.sample(range(10**9), 6400)) for _ in range(20)]
    pages = [
        [Block(run[at : at + 64], False, [0] * 64) for at in range(0, 6400, 64)] for run in runs
    ]
    sizes = [sum(len(b.keys) for b in window.blocks) for window in windows(map(iter, pages))]
    assert sum(sizes) == 20 * 6400
    assert max(sizes) <= 20 * 96
    assert len(sizes) < 300


@pytest.mark.parametrize(
    ("keys", "repeat"),
    [
        (count(), False),
        (cycle(range(50_000)), True),
        (iter(partial(DICE.randrange, 10**5), -1), True),
    ],
    ids=["all new", "in a long cycle", "drawn from 100,000"],
)
def test_keys_are_seen_to_repeat_only_if_they_do(keys, repeat):
    repeats = Repeats(partitions=2)
    for _ in range(12):
        if not repeats.seen:
            repeats.note(list(islice(keys, repeats.run)), repeated=0)
    assert repeats.seen == repeat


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
