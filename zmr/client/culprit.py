"""Name the variable through which a job's function holds what can't be pickled."""

import inspect
import io
from functools import partial
from types import FunctionType
from typing import Any

from zmr.caller import modules
from zmr.caller.pickler import CodePickler
from zmr.engine.program import Program


def culprit(program: Program, error: Exception) -> str:
    trails = (_trail(part, set()) for part in [*program.steps, program])
    owner, *names = next(filter(None, trails), ["the job"])
    through = f" uses {' -> '.join(map(repr, names))}, which" if names else ""
    return f"{owner}{through} can't be sent to a worker ({error}); make it inside the function"


def _trail(value: Any, seen: set[int]) -> list[str]:
    for name, inner in _variables(value).items():
        if id(inner) not in seen:
            seen.add(id(inner))
            try:
                CodePickler(io.BytesIO(), remote=False, vet=lambda _: None).dump(inner)
            except Exception:
                return [name, *_trail(inner, seen)]
    return []


def _variables(value: Any) -> dict[str, Any]:
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, **value.keywords}
    if inspect.ismethod(value):
        return {"self": value.__self__, value.__name__: value.__func__}
    if not isinstance(value, FunctionType):
        return dict(getattr(value, "__dict__", {}))
    cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
    names = sorted(modules.names_in(value.__code__))
    defaults = inspect.signature(value, follow_wrapped=False).parameters.items()
    return {
        **{name: cell.cell_contents for name, cell in cells if "empty" not in repr(cell)},
        **{name: value.__globals__[name] for name in names if name in value.__globals__},
        **{name: parameter.default for name, parameter in defaults},
    }
