"""Read from bytecode what the statements that change a variable put there.

One look at a variable can't tell a model from a record that was kept, nor a memo whose answers are
all True from a dict that marks what it has seen. The statement that made the change can.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dis import Instruction
from inspect import CO_GENERATOR, CO_VARARGS
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

from zmr.caller import spelling

_ADDERS = ("add", "append", "appendleft", "extend", "insert", "setdefault", "update")
_BY_ANOTHER_NAME = ""  # A function may change a variable through one of its locals.


class _Write(NamedTuple):
    uses_locals: bool  # of a function with parameters, so perhaps the record
    is_computed: bool  # The value, and not only the key, comes from those.


class Writes:
    def __init__(self, codes: Iterable[CodeType]) -> None:
        self.measured: set[str] = set()  # the names that are given to `len`
        self._writes = defaultdict[str, list[_Write]](list)
        self.decisive: set[str] = (
            set()
        )  # A record that assigns to one yields otherwise than others.
        self.writers = defaultdict[str, set[CodeType]](set)
        self._uses = defaultdict[str, set[str]](set)
        for code in (part for each in codes for part in spelling.nested(each)):
            steps = spelling.instructions(code)
            for at, step in enumerate(steps):
                if step.opname == "LOAD_GLOBAL" and step.argval == "len":
                    self.measured.add(_variable(steps[at + 1 :]))
                if step.opname.startswith("LOAD"):
                    self._uses[spelling.last_loaded(step)].add(_use_of(steps, at))
                for name, write in _writes_at(code, steps, at):
                    self._writes[name].append(write)
                    self.writers[name].add(code)
                    if code.co_flags & CO_GENERATOR and _is_before_a_yield(steps, at):
                        self.decisive.add(name)
                    if name in code.co_varnames:
                        self._writes[_BY_ANOTHER_NAME].append(write)

    def __contains__(self, name: str) -> bool:
        return name in self._writes

    def may_keep_records(self, name: str) -> bool:
        return any(write.uses_locals for write in self._writes.get(name, ()))

    def only_loads(self, name: str) -> bool:
        return name in self and not self.may_keep_records(name)

    def is_only_asked(self, name: str) -> bool:
        """Whether a dict is asked if it has a key, but never for the key's value."""
        return self.may_keep_records(name) and self._uses[name] == {"asks", "stores"}

    def only_marks(self, name: str) -> bool:
        writes = self._writes.get(name) or self._writes.get(_BY_ANOTHER_NAME, [])
        return any(w.uses_locals for w in writes) and not any(w.is_computed for w in writes)


def _writes_at(code: CodeType, steps: list[Instruction], at: int) -> Iterator[tuple[str, _Write]]:
    """A statement's value is written after its target, but worked out before it."""
    step = steps[at]
    if step.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR"):
        # Other targets of the same statement may lie in between, as in `a = memo[key] = value`.
        earlier = takewhile(lambda each: _start(each)[0] >= _start(step)[0], reversed(steps[:at]))
        whole = [each for each in earlier if _start(each) >= _start(step)][::-1]
        value = [each for each in whole if _start(each) >= _end(step)]
        target = [each for each in whole if _start(each) < _end(step)]
        name = _variable(target) if step.opname == "STORE_SUBSCR" else step.argval
        is_computed = bool(_locals(code, value)) and all(each.argval != name for each in value)
        yield name, _Write(uses_locals=bool(_locals(code, whole)), is_computed=is_computed)
    elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _ADDERS:
        arguments = list(takewhile(lambda each: _start(each) >= _end(step), steps[at + 1 :]))
        name = spelling.last_loaded(steps[at - 1])
        used = _locals(code, arguments)
        # The first local is a key. `update` may be given one table that has both.
        is_computed = used > (step.argval != "update") and all(
            each.argval != name for each in arguments
        )
        yield name, _Write(uses_locals=bool(used), is_computed=is_computed)


def _is_before_a_yield(steps: list[Instruction], at: int) -> bool:
    """For an assignment within an `if` that also yields or returns, as one that skips a header."""
    if steps[at].opname not in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
        return False
    before = takewhile(lambda each: not each.is_jump_target, reversed(steps[: at + 1]))
    after = takewhile(lambda each: not each.is_jump_target, steps[at + 1 :])
    is_in_an_if = any(each.opname.startswith("POP_JUMP") for each in before)
    return is_in_an_if and any(each.opname.startswith(("RETURN", "YIELD")) for each in after)


def _use_of(steps: list[Instruction], at: int) -> str:
    """What is done with the dict that a step loads."""
    if steps[at + 1].opname == "CONTAINS_OP":
        return "asks"
    # The expression that begins with it ends at the next step that begins there too, or earlier.
    later = (each for each in steps[at + 1 :] if _start(each) <= _start(steps[at]))
    last = next((each for each in later if each.argval != "get"), steps[at])
    if last.opname == "CALL" and steps[at + 1].argval == "get":
        is_a_test = steps[steps.index(last) + 1].opname.startswith(("POP_JUMP", "TO_BOOL"))
        return "asks" if is_a_test else "reads"
    return "stores" if last.opname == "STORE_SUBSCR" else "reads"


def _variable(steps: list[Instruction]) -> str:
    """The last name of the `a.b.c` that they begin with."""
    attributes = takewhile(lambda each: each.opname == "LOAD_ATTR", steps[1:])
    return spelling.last_loaded([*steps[:1], *attributes][-1]) if steps else _BY_ANOTHER_NAME


def _locals(code: CodeType, steps: list[Instruction]) -> int:
    """How many they read. A function that is given nothing can't have a record in one."""
    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & CO_VARARGS)
    if set(code.co_varnames[:count]) <= {"self", "cls"}:
        return 0
    own = {*code.co_varnames, *code.co_cellvars} - {"self", "cls"}
    loads = (
        each.argval for each in steps if "LOAD_FAST" in each.opname or "LOAD_DEREF" in each.opname
    )
    return sum(name in own for each in loads for name in (each if type(each) is tuple else [each]))


def _start(step: Instruction) -> tuple[int, int]:
    place = step.positions
    return (place.lineno or 0, place.col_offset or 0) if place else (0, 0)


def _end(step: Instruction) -> tuple[int, int]:
    place = step.positions
    return (place.end_lineno or 0, place.end_col_offset or 0) if place else (0, 0)
