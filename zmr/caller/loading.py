"""Get one bundle's objects in a task: keep what its own import made, or load the caller's."""

import io
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xxhash import xxh3_128_digest

from zmr.caller import generators
from zmr.caller.unsent import StandIn
from zmr.caller.values import Bundle, Context, Entry, How, ValuePickler, ValueUnpickler

FIX = "make it inside the function, or leave it as its module's import makes it"


def keep_or_load(
    bundle: Bundle, imported: list[Any] | None, context: Context, resolve: Callable[[Entry], Any]
) -> list[Any]:
    """`imported` are the objects that the task's import put in the same variables, if it did."""
    comparison = _Comparison(bundle.data, to_the_end=bundle.lenient or bool(bundle.root))
    ours = ValuePickler(comparison, imported or [], context)
    if imported:
        with suppress(Exception):
            ours.write()
            taken = any(id(value) in context.references for value in imported)
            if comparison.equal and not taken:
                return imported
    our_likenesses = ours.likenesses()

    def resolve_here(entry: Entry) -> Any:
        if entry[0] == How.PATH:
            # A path that the import makes is this machine's. One that the caller set is as it was.
            _, kind, rest = entry
            return kind((context.root if rest in ours.paths else bundle.root) + os.fsdecode(rest))
        if entry[0] != How.UNSENT:
            return resolve(entry)
        _, index, kind, likeness = entry
        if our_likenesses[index : index + 1] == [likeness]:
            return ours.unsent[index]
        return StandIn(bundle.label, f"it is or holds a {kind}; {FIX}")

    loaded: list[Any] = ValueUnpickler(bundle.data, resolve_here).load()
    return imported if imported and generators.keep_if_unseeded(imported[0], loaded[0]) else loaded


def looks_alike(bundle: Bundle, made: object, context: Context) -> bool:
    """Whether what a task has made on demand is like what the caller made."""
    pickler = ValuePickler(_Comparison(bundle.data, to_the_end=True), [made], context)
    with suppress(Exception):
        pickler.write()
    return pickler.likenesses() == bundle.likenesses


class _Comparison(io.BytesIO):
    """Takes a pickle as it is written, and compares it with another without keeping it."""

    def __init__(self, expected: bytes, *, to_the_end: bool) -> None:
        self._rest = memoryview(expected)
        self._same = True
        self._to_the_end = to_the_end

    @property
    def equal(self) -> bool:
        return self._same and not self._rest

    def write(self, data: Any) -> int:
        written = pickle.PickleBuffer(data).raw()
        expected = self._rest[: len(written)]
        self._rest = self._rest[len(written) :]
        self._same = self._same and xxh3_128_digest(written) == xxh3_128_digest(expected)
        if not (self._same or self._to_the_end):
            raise ValueError("the pickles differ")
        return len(written)
