"""Say which captured variables differ between two snapshots, and whether they only grew."""

import pickle
import warnings
from contextlib import suppress
from enum import IntEnum
from types import MethodType
from typing import Any, NamedTuple

from zmr.engine.captured import Key, Snapshot

_DEEPEST = 12


class Change(IntEnum):
    NONE = 0
    GREW = 1  # as a memo does, or a model that is loaded when it is first needed
    OVERWRITTEN = 2  # as "the previous row" is


class Changed(NamedTuple):
    name: str
    how: Change


def between(earlier: Snapshot, later: Snapshot) -> dict[Key, Changed]:
    before = earlier.variables()
    found = {}
    for key, (name, value) in later.variables().items():
        _, old = before.get(key, (name, None))
        if (changed := _compare(old, value, name, depth=0)).how:
            found[key] = changed
    return found


def _compare(old: Any, new: Any, name: str, *, depth: int) -> Changed:
    if old is new or depth > _DEEPEST:
        return Changed(name, Change.NONE)
    if old is None or old is False:
        return Changed(name, Change.GREW)
    if type(old) is not type(new):
        return Changed(name, Change.OVERWRITTEN)
    if isinstance(old, MethodType):
        return _compare(
            old.__self__, new.__self__, "self" if name.startswith("fn_") else name, depth=depth + 1
        )
    if isinstance(old, set) and old < new:
        return Changed(name, Change.GREW)
    old_parts = _parts(old, name)
    new_parts = _parts(new, name)
    if old_parts is None or new_parts is None:
        return Changed(name, Change.NONE if _equal(old, new) else Change.OVERWRITTEN)
    grew = new_parts.keys() != old_parts.keys()  # A memo may also drop its oldest entries.
    worst = Changed(name, Change.GREW if grew else Change.NONE)
    for key, (inner_name, part) in new_parts.items():
        _, old_part = old_parts.get(key, (name, None))
        changed = _compare(old_part, part, inner_name, depth=depth + 1)
        if changed.how > worst.how or (changed.how == worst.how and worst.name == name):
            worst = changed
    return worst


def _parts(value: Any, name: str) -> dict[Any, tuple[str, Any]] | None:
    """Each with the name to give it. An attribute has its own, but an item is just its holder."""
    if isinstance(value, dict):
        return {key: (name, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {index: (name, item) for index, item in enumerate(value)}
    kind: Any = type(value)
    if hasattr(value, "__dict__") and kind.__reduce__ is object.__reduce__:
        return {key: (f"{name}.{key}", item) for key, item in vars(value).items()}
    return None


def _equal(old: Any, new: Any) -> bool:
    with suppress(Exception):
        if (old == new) is True:
            return True
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return pickle.dumps(old) == pickle.dumps(new)
    return False
