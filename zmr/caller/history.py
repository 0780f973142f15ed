"""Tell from the user's code what may have happened to a variable before the job began.

Two objects that can't be pickled may look alike and not be, and nothing in a `random.Random` says
whether it was given a seed. A false alarm here is only an error.
"""

import math
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from types import CodeType

from zmr.caller import modules, spelling

_GENERATORS = frozenset({"Random", "RandomState"})


def running() -> list[CodeType]:
    """The user's code that is on the stack. A script from standard input has no other source."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [frame.f_code for frame in frames if modules.are_users(frame.f_globals)]


def line_reached(module: modules.Variables) -> float:
    """By a script, or by a module whose import is still running."""
    frames = traceback.walk_stack(sys._getframe())
    lines = (
        line
        for frame, line in frames
        if frame.f_globals is module and frame.f_code.co_name == "<module>"
    )
    return next(lines, math.inf)


def mentioning(*names: object) -> Iterator[CodeType]:
    """Each function, class or module of the user's that has one of these names or constants."""
    script = modules.namespace(sys.modules.get("__main__"))
    sources: list[str | bytes] = list(script["In"]) if "get_ipython" in script else []
    for variables in modules.loaded_and_script():
        with suppress(OSError):
            sources.append(Path(modules.location(variables)).read_bytes())
    for code in [*running(), *filter(None, map(_compiled, sources))]:
        parts = spelling.nested(code)
        yield from (p for p in parts if any(n in p.co_names or n in p.co_consts for n in names))


@lru_cache(1024)
def _compiled(source: str | bytes) -> CodeType | None:
    with suppress(SyntaxError, ValueError):
        return compile(source, "", "exec")
    return None


def assigners(name: str) -> list[CodeType]:
    """The code that may give a module's variable another value once its import is over."""
    return [code for code in mentioning(name) if _assigns(code, name)]


def _assigns(code: CodeType, name: str) -> bool:
    if "setattr" in code.co_names and name in code.co_consts:
        return True
    for before, step in pairwise(spelling.instructions(code)):
        is_global = step.opname == "STORE_GLOBAL" and code.co_name != "<module>"
        is_attribute = step.opname == "STORE_ATTR" and spelling.last_loaded(before) != "self"
        # A function that closes a connection sets its variable back to None.
        if step.argval == name and (is_attribute or (is_global and before.argrepr != "None")):
            return True
    return False


def is_getter(code: CodeType, name: str) -> bool:
    """As in `def db(): global _db; if _db is None: _db = connect()`."""
    reads = any((s.opname, s.argval) == ("LOAD_GLOBAL", name) for s in spelling.instructions(code))
    return reads and not (code.co_argcount or code.co_kwonlyargcount)


def had_no_seed(name: str) -> bool:
    """For a `Random` or a `RandomState`. If none is made under this name, all of them count."""
    made: list[tuple[str, bool]] = []
    for code in mentioning(*_GENERATORS):
        steps = spelling.instructions(code)
        for at, step in enumerate(steps):
            if step.opname.startswith("LOAD") and str(step.argval) in _GENERATORS:
                stores = (each.argval for each in steps[at:] if each.opname.startswith("STORE"))
                made.append((next(stores, ""), steps[at + 1].opname == "CALL"))
    bare = [is_bare for target, is_bare in made if target == name] or [each for _, each in made]
    calls = (spelling.of(code).attributes for code in mentioning("seed", "setstate"))
    return bool(bare) and all(bare) and not any({"seed", "setstate"} & each for each in calls)
