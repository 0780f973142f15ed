"""Find the names that the caller's code may have assigned to since its modules were imported.

Two objects that can't be pickled may look alike and not be. So a task keeps the one that its own
import made only if no such code names the variable. A false alarm here is only an error.
"""

import dis
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from types import CodeType

from zmr.caller import modules


def assigned_names() -> set[str]:
    return set().union(*map(_assigned_by, _users_code()))


def _users_code() -> Iterator[CodeType]:
    script = modules.namespace(sys.modules.get("__main__"))
    sources: list[str | bytes] = list(script["In"]) if "get_ipython" in script else []
    for variables in (script, *map(vars, map(sys.modules.get, modules.loaded()))):
        path = variables.get("__file__") or ""
        with suppress(OSError):
            sources += [Path(path).read_bytes()] if path.endswith(".py") else []
    for source in sources:
        with suppress(SyntaxError, ValueError):
            yield _compiled(source)
    # A script from `python -c` or standard input has no source, but it is running.
    yield from (
        frame.f_code for frame, _ in traceback.walk_stack(None) if frame.f_globals is script
    )


@lru_cache(1024)
def _compiled(source: str | bytes) -> CodeType:
    return compile(source, "", "exec")


@lru_cache(1024)
def _assigned_by(code: CodeType) -> set[str]:
    """As in `config.NAME = ...`, `global NAME` within a function, or `setattr(config, "NAME")`."""
    names = set()
    for part in modules.nested(code):
        for before, step in pairwise(dis.get_instructions(part)):
            of_a_module = step.opname == "STORE_ATTR" and "self" not in str(before.argval)
            if of_a_module or (step.opname == "STORE_GLOBAL" and part is not code):
                names.add(step.argval)
        if "setattr" in part.co_names:
            names |= {constant for constant in part.co_consts if isinstance(constant, str)}
    return names
