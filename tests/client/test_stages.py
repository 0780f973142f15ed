"""`zmr.stage`, on a local cluster and on a fleet."""

from collections import defaultdict
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zmr


@pytest.fixture(params=["local", "fleet"])
def run(request, cluster):
    if request.param == "local":
        yield partial(zmr.run, cluster=cluster)
    else:
        with request.getfixturevalue("steady").connect() as fleet:
            yield partial(zmr.run, cluster=fleet)


def plain_step(fn_map, fn_reduce, pairs):
    groups = defaultdict(list)
    for pair in pairs:
        for key, value in fn_map(*pair):
            groups[key].append(value)
    return {key: fn_reduce(key, values) for key, values in groups.items()}


def test_any_chain_of_stages_equals_the_plain_loops(run):
    @settings(max_examples=15)
    @given(
        numbers=st.lists(st.integers(0, 99), max_size=30),
        steps=st.lists(st.tuples(st.integers(1, 7), st.booleans()), min_size=2, max_size=4),
        per_car=st.integers(0, 3),
        reducers=st.integers(1, 4),
    )
    def check(numbers, steps, per_car, reducers):
        def total(key, values):
            return sum(values)

        inputs = expected = dict(enumerate(numbers))
        for place, (modulus, combines) in enumerate(steps):
            fn_map = lambda key, value, m=modulus: [(value % m, key), (key % m, value)]  # noqa: E731
            expected = plain_step(fn_map, total, expected.items())
            options = {"combine": total if combines else None}
            if place < len(steps) - 1:
                inputs = zmr.stage(fn_map, total, inputs, per_car=place < per_car, **options)
            else:
                result = run(fn_map, total, inputs, reducers=reducers, **options)
        assert list(result.items()) == sorted(expected.items())
        assert result.stats.records == len(numbers)

    check()


def test_a_stage_is_read_like_a_mapping(run):
    lists = zmr.stage(lambda n: [(n % 2, n)], None, range(5))
    assert run(lambda values: [(len(values), values)], None, lists) == {2: [[1, 3]], 3: [[0, 2, 4]]}
    assert run(lambda key, values: [(key, sum(values))], None, lists) == {0: [6], 1: [4]}
    sizes = run(lambda batch: [(0, len(batch))], None, lists, batch=True, reducers=1)
    assert sizes == {0: [2]}


def test_every_step_counts_and_skips(run):
    def inverse(key, value):
        zmr.count("inverted")
        yield key, 1 / value

    def drop_three(key, values):
        zmr.count("keys")
        if key != 3:
            yield from values

    first = zmr.stage(lambda n: [(int(n), int(n))], drop_three, ["0", "1", "x", "2", "3"])
    second = zmr.stage(
        lambda key, values: inverse(key, *values), lambda _, values: values[0], first
    )
    result = run(lambda key, value: [(key, value)], None, second, skip_bad_records=True)
    assert (result, result.counters) == ({1: [1.0], 2: [0.5]}, {"inverted": 2, "keys": 4})
    assert [each.where for each in result.skipped] == ["item 2", "key 0 of the stage before"]
    with pytest.raises(zmr.TaskError, match="more than 1 bad records"):
        run(lambda key, value: [(key, value)], None, second, skip_bad_records=1)


def test_an_error_in_a_later_map_names_its_key(run):
    counts = zmr.stage(lambda word: [(word, 0)], lambda _, zeros: sum(zeros), ["ada"])
    with pytest.raises(zmr.TaskError, match="ZeroDivisionError") as raised:
        run(lambda count: [(1 / count, 1)], None, counts)
    assert raised.value.where == "key 'ada' of the stage before"


def test_a_wrong_chain_is_refused_before_any_work():
    def same(key, value):
        yield key, value

    over_all = zmr.stage(same, None, {})
    with pytest.raises(ValueError, match="per_car=True can't follow"):
        zmr.stage(same, None, over_all, per_car=True)
    with pytest.raises(TypeError, match="fn_reduce must take"):
        zmr.stage(same, sum, {})
    with pytest.raises(TypeError, match="batch=True"):
        zmr.stage(same, None, over_all, batch=True)
    with pytest.raises(TypeError, match="no result of its own"):
        dict(over_all)
    with pytest.raises(TypeError, match="inputs holds readers or stages"):
        zmr.run(lambda _: None, None, [over_all, over_all])
    for _ in range(99):
        over_all = zmr.stage(same, None, over_all)
    with pytest.raises(ValueError, match="may have 100 steps"):
        zmr.run(same, None, over_all)


def test_a_stage_over_a_generator_is_read_only_once(run):
    def same(key, value):
        yield key, value

    first = zmr.stage(same, None, enumerate("ab"))
    assert run(same, None, first) == {0: [["a"]], 1: [["b"]]}
    with pytest.raises(ValueError, match="an earlier job has used up"):
        run(same, None, zmr.stage(same, None, first))


@pytest.mark.parametrize("writer", ["fn_map", "fn_reduce"])
@pytest.mark.parametrize("reader", ["fn_map", "fn_reduce", "batch"])
def test_a_step_cannot_read_what_an_earlier_step_has_changed(cluster, writer, reader):
    seen = {}

    def same(key, value):
        yield key, value

    def noting_map(key, value):
        seen[key] = str(key)
        yield key, value

    def noting_reduce(key, values):
        seen[key] = str(key)
        return values

    first = {"fn_map": (noting_map, None), "fn_reduce": (same, noting_reduce)}[writer]
    last = {
        "fn_map": (lambda key, _: {key: len(seen)}, None),
        "fn_reduce": (same, lambda key, _: len(seen)),
        "batch": (lambda values: [(len(values[0]), len(seen))], None),
    }[reader]
    between = zmr.stage(same, None, zmr.stage(*first, dict.fromkeys(range(20), 1)))
    with pytest.raises(zmr.TaskError, match=f"A later step reads 'seen', which {writer} changes"):
        zmr.run(*last, between, batch=reader == "batch", cluster=cluster)


def test_steps_may_share_a_memo(run):
    squares = {}

    def square(number):
        if number not in squares:
            squares[number] = number * number
        return squares[number]

    first = zmr.stage(lambda n: [(n, square(n))], lambda n, _: square(n + 1), range(20))
    result = run(lambda n, following: [("gap", following - square(n))], lambda _, n: sum(n), first)
    assert result == {"gap": 400}


def test_the_error_of_a_batch_shows_only_the_users_own(run):
    first = zmr.stage(lambda n: [(n, n)], lambda _, values: values[0], range(3))
    with pytest.raises(zmr.TaskError, match="ZeroDivisionError") as raised:
        run(lambda values: [(1 / value, 1) for value in values], None, first, batch=True)
    assert "Fault" not in str(raised.value)
