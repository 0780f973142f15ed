"""Read JSON Lines."""

import json
from collections.abc import Callable
from typing import Any

import msgspec

from zmr.inputs.chunks import Bad, Chunk, Reading, split_at_bad_records
from zmr.inputs.decoding import UNDECODED
from zmr.inputs.files import FileInput
from zmr.inputs.paths import Paths
from zmr.inputs.text import Lines, Numbered
from zmr.protocol import limits

_TOO_DEEP = f"this is nested deeper than the limit of {limits.MAX_NESTING}"


def jsonl(paths: Paths) -> FileInput:
    """Each line of the files, parsed as JSON. Blank lines are passed over."""
    return Jsonl(paths, "utf-8")


def _is_too_deep(line: str, value: Any) -> bool:
    if (
        len(line) <= 2 * limits.MAX_NESTING
        or line.count("[") + line.count("{") <= limits.MAX_NESTING
    ):
        return False
    level = [value]
    for _ in range(limits.MAX_NESTING + 1):
        holders = [each for each in level if isinstance(each, list | dict)]
        if not holders:
            return False
        level = [x for each in holders for x in (each.values() if type(each) is dict else each)]
    return True


def _parsed(line: str) -> Any:
    if UNDECODED in line:
        return Bad(line, "these bytes aren't UTF-8, as JSON must be; save the file as UTF-8")
    try:
        value = json.loads(line)
    except RecursionError:
        return Bad(line, _TOO_DEEP)
    except json.JSONDecodeError as error:
        why = f"{error.msg} at column {error.colno}"
        return Bad(line, f"each line must be one whole JSON value, and this isn't ({why})")
    except ValueError as error:  # a number with thousands of digits
        return Bad(line, str(error))
    return Bad(line, _TOO_DEEP) if _is_too_deep(line, value) else value


def _all_parsed(lines: list[str]) -> list[Any] | None:
    """msgspec is five times as quick. It takes less than `json` does, and reads that alike."""
    try:
        values = list(map(msgspec.json.decode, lines))
    except (msgspec.DecodeError, RecursionError):
        return None
    has_long = max(map(len, lines)) > 2 * limits.MAX_NESTING
    return None if has_long and any(map(_is_too_deep, lines, values)) else values


def _record(line: str | Bad) -> Any:
    if isinstance(line, str):
        return _parsed(line)
    # The power may have failed just before the line's end. Unlike a number, these show that.
    value = _parsed(str(line.text))
    return value if isinstance(value, dict | list) else line


class Jsonl(Lines):
    memory_factor = 16

    def parse_all(self, name: str, found: list[str], locate: Callable[[int], str]) -> Reading:
        if (records := _all_parsed(found)) is not None:
            return iter([Chunk(name, records, locate)])
        filled = ((number, line) for number, line in enumerate(found) if line.strip(" \t"))
        return split_at_bad_records(
            name, ((number, _parsed(line)) for number, line in filled), locate
        )

    def parse_some(self, name: str, found: Numbered, locate: Callable[[int], str]) -> Reading:
        filled = ((n, line) for n, line in found if isinstance(line, Bad) or line.strip(" \t"))
        return split_at_bad_records(
            name, ((number, _record(line)) for number, line in filled), locate
        )
