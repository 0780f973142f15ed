"""Read from bytecode which names and strings some code spells."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

_OF_VARIABLES = ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_OF_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_FILLERS = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL")
_MOST_TEXTS = 100  # in a container, beyond which they are data and name nothing


class Spelling(NamedTuple):
    variables: set[str]  # of its own module
    attributes: set[str]
    reads: set[tuple[str, str]]  # as in `config.LIMIT`
    passed: set[str]  # the names whose values it uses in any other way, such as in a call
    strings: set[str]
    keys: set[str]  # the strings in brackets, as in `row["speed"]`, which aren't among those
    imports: set[str]  # Relative ones begin with dots. Some name what is in a module.
    taken: set[tuple[str, str]]  # by `from ... import A as B` at the top of a module
    stored: set[str]  # the attributes that it assigns to, with the names before their dots


def nested(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of the functions and classes within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]


def last_loaded(step: dis.Instruction) -> str:
    """A newer Python loads two variables in one step."""
    is_two = "FAST_" in step.opname and type(step.argval) is tuple
    return str(step.argval[-1] if is_two else step.argval)


@lru_cache(4096)
def of(code: CodeType) -> Spelling:
    found = Spelling(*(set[Any]() for _ in Spelling._fields))
    for steps in map(instructions, nested(code)):
        for at, (step, following) in enumerate(pairwise(steps)):
            _note_names(found, step, following)
            if step.opname == "IMPORT_NAME":
                found.imports.update(_imported(*steps[at - 2 : at + 1]))
            elif step.opname == "LOAD_CONST":
                _note_constant(found, step.argval, use=following)
    return found


def _note_names(found: Spelling, step: dis.Instruction, following: dis.Instruction) -> None:
    if step.opname in _OF_VARIABLES:
        found.variables.add(step.argval)
    elif step.opname == "IMPORT_FROM" and following.opname == "STORE_NAME":
        found.taken.add((step.argval, following.argval))
    elif step.opname in _OF_ATTRIBUTES:
        found.attributes.add(step.argval)
    name = last_loaded(step)
    if following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        found.reads.add((name, following.argval))
    elif following.opname == "STORE_ATTR" and name != "self":
        found.stored.update((name, following.argval))
    elif step.opname.startswith("IMPORT") and following.opname.startswith("STORE"):
        if following.argval not in name.split("."):  # It is imported under another name.
            found.passed.add(name.rpartition(".")[2])
    elif step.opname.startswith("LOAD") and step.opname != "LOAD_CONST":
        found.passed.update(step.argval if type(step.argval) is tuple else [name])


def _note_constant(found: Spelling, constant: object, *, use: dis.Instruction) -> None:
    if use.opname == "MATCH_CLASS":
        found.attributes.update(strings_in(constant))
    elif use.opname == "BINARY_SUBSCR" or (use.opname, use.argrepr) == ("BINARY_OP", "[]"):
        found.keys.update(strings_in(constant))
    elif use.opname not in ("CALL_KW", "IMPORT_NAME"):  # These take names from their constants.
        found.strings.update(strings_in(constant))


def _imported(level: dis.Instruction, members: dis.Instruction, step: dis.Instruction) -> list[str]:
    module = "." * level.argval + step.argval
    prefix = module if module.endswith(".") else f"{module}."
    names = members.argval if type(members.argval) is tuple else ()
    return [module, *(prefix + name for name in names)]


def imports_of(code: CodeType, package: str | None) -> Iterator[str]:
    """In full, for code that is in that package."""
    for name in sorted(of(code).imports):
        rest = name.lstrip(".")
        level = len(name) - len(rest)
        above = (package or "").rsplit(".", level - 1)[0] if level else ""
        yield ".".join(filter(None, [above, rest]))


def all_of(code: CodeType) -> set[str]:
    spelled = of(code)
    return spelled.variables | spelled.attributes | spelled.strings | spelled.keys


def strings_in(value: Any) -> list[str]:
    """A string, or those among a few values, as in `FILES = {"van": "van.csv"}`."""
    if type(value) in (dict, list, tuple, set, frozenset) and len(value) <= _MOST_TEXTS:
        values = value.values() if type(value) is dict else value
    else:
        values = [value]
    return [each for each in values if type(each) is str and len(each) < 100_000]
