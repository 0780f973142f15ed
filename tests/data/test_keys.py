import ipaddress
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from zlib import crc32

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import strategies
from zmr.data.keys import UnfitKey, canonical_key, sort_by_key
from zmr.data.partitions import partitions, spelling


def in_order(keys):
    return sort_by_key(list(keys), list(keys))[0]


@given(strategies.keys, strategies.keys)
def test_forms_are_equal_exactly_when_keys_meet_in_a_dict(a, b):
    assert (canonical_key(a) == canonical_key(b)) == (len({a, b}) == 1)


@given(st.lists(strategies.keys, max_size=6))
def test_a_partition_does_not_depend_on_the_neighbours(keys):
    assert partitions(keys, 7) == [partitions([key], 7)[0] for key in keys]


@given(st.sets(strategies.keys, max_size=6))
def test_the_quick_sort_agrees_with_the_forms(keys):
    assert list(map(canonical_key, in_order(keys))) == sorted(map(canonical_key, keys))


@given(strategies.atoms, strategies.atoms)
def test_the_order_is_pythons_where_python_has_one(a, b):
    try:
        less = bool(a < b) and not isinstance(a, np.generic) and not isinstance(b, np.generic)
    except (TypeError, OverflowError):
        less = False
    assert not less or canonical_key(a) < canonical_key(b)


@pytest.mark.parametrize(
    "same",
    [
        [1, 1.0, True, np.int64(1), np.True_, Decimal("1.00"), Fraction(1), 1 + 0j],
        [0.5, Decimal("0.5"), Fraction(1, 2), np.float16(0.5)],
        [Decimal("0.1"), Fraction(1, 10)],
        [float("nan"), np.float32("nan"), Decimal("nan"), pd.NaT, np.datetime64("NaT")],
        ["a", np.str_("a")],
        [datetime(2026, 1, 1), pd.Timestamp("2026-01-01"), np.datetime64("2026-01-01", "ns")],
        [timedelta(seconds=1), pd.Timedelta(seconds=1), np.timedelta64(1000, "ms")],
        [
            datetime(2026, 1, 1, 12, tzinfo=UTC),
            datetime(2026, 1, 1, 14, tzinfo=timezone(timedelta(hours=2))),
        ],
    ],
)
def test_equal_keys_of_different_types_meet(same):
    assert len(set(map(canonical_key, same))) == 1
    assert len({partitions([key], 1000)[0] for key in same}) == 1


def test_partitions_ignore_the_hash_seed():
    code = (
        "from zmr.data.partitions import partitions as p;"
        "print(p(['brake', None, ('ecu', None), frozenset({'a', 'b', None})], 1000))"
    )
    seen = {
        subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": seed})
        for seed in "123"
    }
    assert len(seen) == 1


@pytest.mark.parametrize("count", [2, 8, 16])
def test_tuples_that_differ_in_their_last_item_spread_evenly(count):
    sizes = Counter(partitions([("car", "rpm", n) for n in range(8000)], count))
    assert len(sizes) == count
    assert max(sizes.values()) < 1.2 * 8000 / count


def test_a_class_with_its_own_order_keeps_it():
    @dataclass(frozen=True)
    class Backwards:
        n: int

        def __lt__(self, other):
            return self.n > other.n

    assert in_order([Backwards(1), Backwards(2)]) == [Backwards(2), Backwards(1)]
    addresses = [ipaddress.ip_address(f"127.0.0.{n}") for n in (10, 9)]
    assert in_order(addresses) == addresses[::-1]


def test_keys_that_cannot_be_the_same_everywhere_are_refused():
    class Caseless(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            return self.lower() == other.lower()

    for key in (object(), Caseless("a"), (1, len)):
        with pytest.raises(UnfitKey):
            canonical_key(key)


ALIKE = [st.text(), st.integers(), st.floats(), st.dates(), st.datetimes(), st.booleans()]
alike = st.recursive(
    st.sampled_from(ALIKE),
    lambda inner: st.lists(inner, max_size=3).map(lambda parts: st.tuples(*parts)),
    max_leaves=4,
).flatmap(lambda kind: st.lists(kind, min_size=1, max_size=5))


@given(alike)
def test_keys_of_one_shape_go_where_their_canonical_keys_would(keys):
    assert partitions(keys, 1 << 32) == [crc32(spelling(canonical_key(key))) for key in keys]
