"""A map: apply `fn_map` to each record, and group what it gives."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import partial
from itertools import chain, starmap
from operator import length_hint
from time import perf_counter
from typing import Any

from zmr.data import groups
from zmr.engine import returned, tables
from zmr.engine.context import Failed, TaskContext, blame
from zmr.engine.cursor import NOWHERE
from zmr.engine.output import Output
from zmr.engine.purity import PurityCheck
from zmr.inputs.chunks import Chunk, CutShort
from zmr.inputs.pieces import Piece
from zmr.inputs.text import TextInput
from zmr.protocol.model import Cause, Fault, FileTally, LocalBlob, Skipped
from zmr.text import brief, listed

_QUICK = 20e-6  # seconds for a record, under which noting each one's position would show
_CACHED_RECORDS = 4096  # whose pairs fit the processor's cache


def _list_columns(error: BaseException, record: Any) -> None:
    """A name that is a little off is the usual cause of a `KeyError` on a row."""
    if isinstance(error, KeyError) and type(record) is dict and error.args:
        [key, *_] = error.args
        names = [name for name in record if isinstance(name, str)]
        if isinstance(key, str | int) and key not in record and names:
            error.add_note(f"The row's columns are {listed(names)}.")


class Mapper:
    def __init__(self, context: TaskContext, purity: PurityCheck) -> None:
        self._context = context
        self._purity = purity
        self._step = context.step
        self._output = Output(context)
        self._yields = inspect.isgeneratorfunction(context.step.fn_map)
        self._position = 0  # of the next chunk's first record
        self._records = 0  # so far, with each row of a table counted as one
        self._records_before_piece = 0
        self._skipped_before_piece = 0
        self._done = 0.0
        self._quick = False

    def run(self, reading: Iterable[tuple[Chunk | Skipped, int, int]]) -> list[LocalBlob]:
        context = self._context
        order = context.order
        way = self._carefully if order.retry else self._quickly
        if order.retry and self._step.batch and not (order.retry.crashed or order.skips):
            way = self._whole_or_culprit
        combine_at = _CACHED_RECORDS
        for chunk, read, total in reading:
            context.tally.read = read
            done = read / (total or 1)
            if isinstance(chunk, Skipped):
                if not order.skips:
                    raise Failed(Fault(Cause.INPUT, chunk.error, chunk.where, chunk.record))
                context.skip(chunk)
                self._position += 1
                self._records += 1
            elif chunk.records:
                self._map_in_steps(chunk, done, way)
                self._records += chunk.rows or len(chunk.records)
            self._done = done
            context.cursor.move(NOWHERE, done)
            context.cursor.tick()
            if self._position >= combine_at:
                self._output.combine_early()
                combine_at = self._position + _CACHED_RECORDS
        context.tally.records = self._records - len(context.tally.skipped)
        return self._output.finish()

    def end_of_piece(self, piece: Piece) -> None:
        """Count a text file's good and bad records, for the broker to add up over its pieces."""
        tally = self._context.tally
        skipped = tally.skipped[self._skipped_before_piece :]
        good = self._records - self._records_before_piece - len(skipped)
        self._skipped_before_piece = len(tally.skipped)
        self._records_before_piece = self._records
        if not self._context.order.skips or not isinstance(self._context.reader, TextInput):
            return
        bad = [record for record in skipped if not isinstance(record, CutShort)]
        if bad or piece.stop - piece.start < piece.size:
            first = bad[0] if bad else None
            tally.files.append(
                FileTally(name=piece.label, good=good, bad=len(bad), first_bad=first)
            )

    def _map_in_steps(self, chunk: Chunk, done: float, way: Callable[[Chunk, float], None]) -> None:
        """In one step, unless the purity check wants a look in between."""
        start = 0
        count = len(chunk.records)
        began = self._done
        while start < count:
            stride = count if self._step.batch else self._purity.stride(self._context)
            step = chunk.part(start, start + stride)
            start += len(step.records)
            reached = began + (done - began) * start / count
            way(step, reached)
            self._purity.passed(1 if self._step.batch else len(step.records), self._context)
            self._position += len(step.records)
            self._done = reached

    def _for_output(self, name: str | None, records: Iterable[Any]) -> Iterator[Any]:
        return self._pairs(name, records, of_table=self._output.pairs_of)

    def _pairs(
        self, name: str | None, records: Iterable[Any], *, of_table: returned.OfTable
    ) -> Iterator[Any]:
        fn = self._step.fn_map
        spread = self._step.keyed and name is None
        if self._step.keyed and not spread:
            fn = partial(fn, name)
        if self._yields:
            return chain.from_iterable(starmap(fn, records) if spread else map(fn, records))
        of_record = (lambda pair: fn(*pair)) if spread else fn
        return chain.from_iterable(returned.of_each(of_record, records, of_table))

    def _quickly(self, chunk: Chunk, done: float) -> None:
        """No bookkeeping for each record: if one raises, its iterator says which it was."""
        batch = self._step.batch
        began = perf_counter()
        records = iter([chunk.records] if batch else chunk.records)
        count = len(chunk.records)
        try:
            traced = records if batch or self._quick else self._traced(records, count, done)
            self._output.add(self._for_output(chunk.name, traced), partial(length_hint, records))
        except BaseException as error:
            if batch:
                _list_columns(error, chunk.records[0])
                raise blame(error, f"the batch from {chunk.locate(0)}") from None
            index = count - length_hint(records) - 1
            _list_columns(error, chunk.records[index])
            raise blame(error, chunk.locate(index), brief(chunk.records[index])) from None
        self._quick = perf_counter() - began < _QUICK * count

    def _whole_or_culprit(self, chunk: Chunk, done: float) -> None:
        """A batch that raises is an error, even if none of its records does alone."""
        try:
            self._quickly(chunk._replace(records=deepcopy(chunk.records)), done)
            return
        except Failed as failed:
            failure = failed
        self._carefully(chunk, done)  # In the handler, its error would show the batch's too.
        raise failure

    def _traced(self, records: Iterator[Any], count: int, done: float) -> Iterator[Any]:
        move = self._context.cursor.move
        step = (done - self._done) / count
        for index, record in enumerate(records):
            move(self._position + index, self._done + step * index)
            yield record

    def _carefully(self, chunk: Chunk, done: float) -> None:
        """After a failure: one record at a time, each named before it is touched."""
        context = self._context
        for index, record in enumerate(self._traced(iter(chunk.records), len(chunk.records), done)):
            if known := context.known_bad(self._position + index):
                context.skip(known)
                continue
            where = chunk.locate(index)
            shown = brief(record)
            context.cursor.note(where, shown)
            try:
                if context.order.skips:
                    self._map_or_skip(chunk.part(index, index + 1))
                else:
                    self._output.add(self._for_output(chunk.name, [self._as_given(record)]))
            except BaseException as error:
                _list_columns(error, record)
                raise blame(error, where, shown) from None

    def _map_or_skip(self, single: Chunk) -> None:
        """Of a table, only the rows that fail by themselves are skipped."""
        [record] = single.records
        attempt = partial(self._checked, single.name, record)
        if single.halves is None:
            pairs = self._context.twice(attempt, single.locate(0), brief(record))
            self._output.add(iter(pairs or ()))
        elif isinstance(outcome := self._context.once(attempt), BaseException):
            for half in single.halves():
                self._map_or_skip(half)
        else:
            self._output.add(iter(outcome))

    def _as_given(self, record: Any) -> Any:
        return [record] if self._step.batch else record

    def _checked(self, name: str | None, record: Any) -> list[Any]:
        try:
            given = self._as_given(deepcopy(record))  # A try may change what it is given.
            pairs = list(self._pairs(name, [given], of_table=tables.pairs))
        except KeyError as error:
            _list_columns(error, record)
            raise
        for pair in pairs:
            groups.check(pair)
        self._context.codec.dumps(pairs)
        return pairs
