"""Job functions, and the plain loop that every result must equal. Light, since tasks import it."""

import os
import time
from types import GeneratorType


def words(line):
    for word in line.split():
        yield word, 1


def total(key, values):
    return sum(values)


def itself(pair):
    yield pair


def plain_loop(fn_map, fn_reduce, records):
    groups = {}
    for record in records:
        for key, value in fn_map(record) or ():
            groups.setdefault(key, []).append(value)
    result = {}
    for key, values in groups.items():
        reduced = fn_reduce(key, values) if fn_reduce else values
        if not isinstance(reduced, GeneratorType) or (reduced := list(reduced)):
            result[key] = reduced
    return result


def until(condition, seconds=60):
    """Wait for a condition, and give its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def meet(folder, name, count):
    """Return once `count` tasks are here at the same time."""
    open(os.path.join(folder, str(name)), "w").close()
    until(lambda: len(os.listdir(folder)) >= count)


def first_time(marker):
    try:
        open(marker, "x").close()
    except FileExistsError:
        return False
    return True
