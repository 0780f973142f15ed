"""Which libraries a job is all but sure to import, so that its workers can keep them imported."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType

from zmr.caller import modules
from zmr.client.packing import Packer
from zmr.engine.program import Program
from zmr.protocol.libraries import PRELOADED, SETTINGS


def used_by(program: Program, packer: Packer) -> tuple[str, ...]:
    """Call once the program is packed. Only the functions that it may call are looked at."""
    roots = [fn for step in program.steps for fn in (step.fn_map, step.fn_reduce, step.combine)]
    imported = (name for fn in _called_by(roots) for name in modules.imported_by(fn))
    named = {each for name in imported for each in modules.lineage(name)}
    named.update(packer.held_modules, program.reader.libraries if program.reader else ())
    return tuple(name for name in sorted(named & PRELOADED) if _is_the_workers_own(name, packer))


def settings() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith(SETTINGS)}


def _called_by(roots: Iterable[object]) -> Iterator[FunctionType]:
    """Those functions, and the user's own that they name."""
    waiting = list(roots)
    seen = set()
    while waiting:
        fn = waiting.pop()
        if type(fn) is partial:
            waiting.append(fn.func)
        if (
            type(fn) is not FunctionType
            or fn in seen
            or modules.is_library(fn.__code__.co_filename)
        ):
            continue
        seen.add(fn)
        yield fn
        waiting += map(fn.__globals__.get, modules.names_in(fn.__code__))
        for cell in fn.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                waiting.append(cell.cell_contents)


def _is_the_workers_own(name: str, packer: Packer) -> bool:
    """A task gets the caller's copy if that is shipped, or locally wherever its path leads."""
    top = name.partition(".")[0]
    return top not in packer.codec.modules if packer.remote else modules.is_this_pythons(top)
