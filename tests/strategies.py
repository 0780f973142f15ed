from datetime import UTC, timedelta, timezone
from pathlib import PurePosixPath

import numpy as np
from hypothesis import strategies as st

small = st.integers(-2, 2)
numbers = st.one_of(
    small,
    small.map(float),
    small.map(np.int64),
    small.map(np.float32),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.fractions(),
)
zones = st.sampled_from([None, UTC, timezone(timedelta(hours=2))])
atoms = st.one_of(
    st.none(),
    numbers,
    st.text("ab\udc80é", max_size=2),
    st.binary(max_size=1),
    st.dates(),
    st.datetimes(timezones=zones),
    st.times(timezones=zones),
    st.timedeltas(),
    st.uuids(),
    st.text("a/.-", max_size=3).map(PurePosixPath),
)
keys = st.recursive(
    atoms,
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.frozensets(inner, max_size=2),
    max_leaves=4,
)
