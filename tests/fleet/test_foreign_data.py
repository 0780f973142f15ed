"""No bytes from another machine become running code."""

import array
import collections
import datetime
import decimal
import enum
import fractions
import os
import pathlib
import pickle
import re
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import pytest

import zmr
from zmr.data import allowed
from zmr.data.codec import Codec, NotAllowed


def strict(*modules):
    codec = Codec()
    codec.allow, codec.modules, codec.may_import = (), set(modules), False
    return codec


class Gear(enum.Flag):
    LOW = 1
    HIGH = 2


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


@pytest.mark.parametrize(
    "value",
    [
        [1j, range(3), bytearray(b"a"), {1}, frozenset({1}), array.array("d", [1])],
        [collections.Counter("ab"), collections.defaultdict(list, a=[1]), collections.deque([1])],
        [datetime.datetime(2026, 1, 1, tzinfo=zoneinfo.ZoneInfo("UTC")), datetime.UTC],
        [decimal.Decimal(1), fractions.Fraction(1, 3), uuid.uuid1(1, 1), pathlib.Path("a")],
        [Gear.LOW | Gear.HIGH],
        [np.float64(1), np.int8(1), np.str_(""), np.datetime64("2026"), np.True_],
        [np.arange(6).reshape(2, 3).T, np.zeros(2, [("a", "i4"), ("b", "U2")]), np.array([])],
        [np.array([[1], None], object), np.array(["a"], "T")],
    ],
    ids=lambda value: type(value[0]).__name__,
)
def test_usual_values_pass(value):
    codec = strict("tests")
    assert repr(codec.loads(codec.dumps(value))) == repr(value)


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps(Call(eval, "1")),
        pickle.dumps(Call(getattr, 1, "real")),
        pickle.dumps(Call(np.ndarray, 1, "O", bytes(8))),
        pickle.dumps(Call(strict)),  # a function of the user's, not a class
        b"\x80\x04c" + __name__.encode() + b"\nos.getpid\n)R.",  # reached through a user's module
        b"\x80\x04c" + __name__.encode() + b"\nCodec\n)R.",  # imported there, not defined
        b"\x80\x04ctests.sim.__main__\nx\n.",  # whose import would run it
        b"\x80\x04cuuid\nUUID.__init__.__globals__\n.",
    ],
)
def test_nothing_else_is_called(data):
    with pytest.raises(NotAllowed, match="allow="):
        strict("tests").loads(data)


def test_an_array_of_pointers_cannot_be_forged():
    with pytest.raises(ValueError, match="objects"):
        strict().loads(pickle.dumps(Call(allowed.array, "O", (1,), bytes(8))))


def test_what_a_lying_worker_sends_runs_neither_on_a_reducer_nor_on_the_client(fleet, tmp_path):
    """Unconfined, so that only the list stands in the way."""
    marker = str(tmp_path / "ran")

    class Payload:
        def __reduce__(self):
            return os.mkdir, (marker,)

    with fleet.up(2, "--no-sandbox").connect() as cluster:
        with pytest.raises(zmr.TaskError, match=r"(?s)posix\.mkdir.*worker: car"):
            zmr.run(lambda n: [(n, Payload())], lambda *_: 0, range(4), cluster=cluster)
        with pytest.raises(zmr.TaskError, match=r"(?s)posix\.mkdir.*loading the result"):
            zmr.run(lambda n: [(n, n)], lambda *_: Payload(), range(4), cluster=cluster)
    assert not os.path.exists(marker)


def test_the_error_gives_the_option_that_lets_a_class_through(steady):
    fn_map = lambda n: [(n, pd.DataFrame({"speed": [1.5]}))]  # noqa: E731
    with steady.connect() as cluster:
        with pytest.raises(zmr.TaskError, match="DataFrame") as caught:
            zmr.run(fn_map, None, [0], cluster=cluster)
        names = re.findall(r"'([\w.]+)'", caught.value.error.partition("allow=")[2])
        result = zmr.run(fn_map, None, [0], cluster=cluster, allow=[pd.DataFrame, *names[1:]])
    assert result[0][0]["speed"].tolist() == [1.5]
