"""`zmr.Result`, and how the reduces' sorted outputs become one."""

import gc
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

from msgspec.structs import asdict

from zmr.client.uncollected import Uncollected
from zmr.data import keys
from zmr.data.blocks import Block, read_blocks
from zmr.data.codec import Codec
from zmr.data.merging import windows
from zmr.errors import TaskError
from zmr.protocol.messages import Summary
from zmr.protocol.model import Extent, LocalBlob, Skipped
from zmr.text import brief, printable

_SHOWN = 20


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


def _in_order(blocks: Iterable[Block], *, own_order: bool) -> list[tuple[Any, Any]]:
    found: list[Any] = []
    values: list[Any] = []
    for block in blocks:
        found += block.keys
        values += block.values
    return keys.pairs_in_order(found, values, own_order=own_order)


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
        for window in windows(map(self._blocks, self._runs)):
            yield from _in_order(window.blocks, own_order=False)

    def load(self, summary: Summary) -> Result:
        result = Result()
        collecting = gc.isenabled()
        gc.disable()  # it would search the growing result for cycles again and again
        try:
            blocks = chain.from_iterable(map(self._blocks, self._runs))
            result.update(_in_order(blocks, own_order=True))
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
