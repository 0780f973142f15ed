"""`zmr.Result`, and how the reduces' sorted outputs become one."""

import gc
import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from msgspec.structs import asdict

from zmr.client.uncollected import Uncollected
from zmr.data.blocks import Block, end_to_end, read_blocks
from zmr.data.codec import Codec
from zmr.data.keys import have_own_order, sort_by_key
from zmr.data.merging import Window, windows
from zmr.errors import TaskError
from zmr.protocol.messages import Summary
from zmr.protocol.model import Extent, LocalBlob, Skipped
from zmr.text import brief, printable

_SHOWN = 20
_NO_TEXT = object()


class Result(dict[Any, Any]):
    """A job's result: a dict in key order.

    `counters` has the totals of `zmr.count`, `skipped` the (where, record, error) of each skipped
    record, `missing` the names of the cars left out, `cars` what each of the others gave, and
    `stats` the times, tasks and bytes.
    """

    counters: dict[str, int | float]
    skipped: list[Skipped]
    missing: list[str]
    cars: dict[str, "Figures"]
    stats: "Figures"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """In a notebook, a large result shows only its start."""
        if len(self) <= _SHOWN:
            printer.pretty(dict(self))
            return
        pairs = "".join(f"{brief(k)}: {brief(v)},\n " for k, v in islice(self.items(), _SHOWN // 2))
        printer.text(f"{{{pairs}... {len(self):,} keys in all}}")


class Figures(dict[str, Any]):
    """A job's or a car's figures, by key or by attribute."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def _pairs_in_order(window: Window) -> Iterator[tuple[Any, Any]]:
    block = end_to_end(window.blocks)
    keys = block.keys
    if not block.plain:  # With this, `result[math.nan]` finds its key.
        keys = [math.nan if type(key) is float and key != key else key for key in keys]
    return zip(*sort_by_key(keys, block.values, known_plain=block.plain), strict=True)


class Outputs:
    """The reduces' blobs."""

    def __init__(self, results: list[LocalBlob], codec: Codec) -> None:
        self._codec = codec
        self._files = Uncollected()
        self._runs = [
            list(map(self._files.keep, local.extents)) for local in results if local.blob.size
        ]

    def _blocks(self, run: list[Extent]) -> Iterator[Block]:
        try:
            yield from read_blocks(run, self._codec)
        except Exception as error:
            why = printable(f"{type(error).__name__}: {error}", 4000)
            raise TaskError(why, "loading the result") from error

    def stream(self) -> Iterator[tuple[Any, Any]]:
        return chain.from_iterable(map(_pairs_in_order, windows(map(self._blocks, self._runs))))

    def load(self, summary: Summary) -> Result:
        result = Result()
        collecting = gc.isenabled()
        gc.disable()  # it would search the growing result for cycles again and again
        try:
            # A dict of text keys alone keeps no hashes, and misses the cache to get each again.
            result[_NO_TEXT] = None
            result.update(self.stream())
            del result[_NO_TEXT]
            if have_own_order(result):
                with suppress(TypeError):
                    result = Result(sorted(result.items(), key=itemgetter(0)))
            if not gc.get_freeze_count():  # straight to the oldest generation, unsearched
                gc.freeze()
                gc.unfreeze()
        finally:
            if collecting:
                gc.enable()
        result.counters = summary.counters
        result.skipped = summary.skipped
        result.missing = summary.missing
        result.stats = Figures(asdict(summary.stats))
        result.cars = {
            name: Figures(
                files=car.files,
                bytes=car.size,
                records=car.records,
                labels=car.labels,
                as_of=datetime.fromtimestamp(car.as_of, UTC),
            )
            for name, car in summary.cars.items()
        }
        return result
