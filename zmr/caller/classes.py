"""Pickle the user's classes by value. None of their own code runs as a task rebuilds them."""

import abc
import enum
from collections.abc import Iterator
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, Generic, NamedTuple

from zmr import stable
from zmr.caller import functions, modules, secrets, spelling, unsent
from zmr.caller.modules import Variables

_IN_THE_BODY = ("__module__", "__slots__", "__orig_bases__")
_MACHINERY = {"_abc_impl", "__annotate_func__", "__annotations_cache__"}
_MACHINERY |= {"__msgspec_cache__", "__slotnames__"}


class Parts(NamedTuple):
    always: Variables  # its methods, and what Python itself reads
    if_named: Variables
    members: dict[str, Variables]  # an enum's, each with its attributes
    registered: list[type]  # with an abstract class


def parts_of(kind: Any) -> Parts:
    """A library may read any attribute of a class that derives from one of its own."""
    is_whole = _has_a_librarys_base(kind)
    members: Any = kind.__members__ if isinstance(kind, enum.EnumType) else {}
    parts = Parts(always={}, if_named={}, members={}, registered=[])
    for name, value in list(vars(kind).items()):
        is_method = type(value) in (FunctionType, classmethod, staticmethod)
        if name in (*_IN_THE_BODY, *_MACHINERY) or name in members:
            continue
        if type(value) in (MemberDescriptorType, GetSetDescriptorType):
            continue
        if isinstance(kind, enum.EnumType) and _is_enums_own(name) and not is_method:
            continue
        is_needed = is_whole or modules.is_special(name) or hasattr(type(value), "__get__")
        if is_needed and not (is_whole or modules.is_special(name)):
            is_needed = not _reads_a_password(value)
        (parts.always if is_needed else parts.if_named)[name] = value
    if str(kind.__doc__).startswith(f"{kind.__name__}("):  # A dataclass lists its defaults there.
        parts.always["__doc__"] = None
    if annotations := functions.annotations(kind):
        parts.always["__annotations__"] = annotations
    for name, member in members.items():
        own = {key: each for key, each in vars(member).items() if not _is_enums_own(key)}
        parts.members[name] = {"_value_": member._value_, **own}
    if isinstance(kind, abc.ABCMeta):
        references = abc._get_dump(kind)[0]  # type: ignore[attr-defined]
        parts.registered.extend(each for reference in references if (each := reference()))
    return parts


def _reads_a_password(method: Any) -> bool:
    """Such as a `db_url` among other settings. It has to be named, where other methods needn't."""
    for wrapper in ("fget", "func", "__func__", "__wrapped__"):
        method = getattr(method, wrapper, method)
    is_function = type(method) is FunctionType
    return is_function and any(map(secrets.is_a_password, spelling.all_of(method.__code__)))


def likely_models(module: Variables, *, called: set[str]) -> Iterator[str]:
    """Those of its classes that derive from a library's, or have a method that the job calls."""
    for name, kind in list(module.items()):
        if issubclass(type(kind), type) and kind.__module__ == module["__name__"]:
            names = {each for each in vars(kind) if not modules.is_special(each)}
            is_likely = _has_a_librarys_base(kind) or not names.isdisjoint(called)
            fields = [*names, *functions.annotations(kind)]
            has_secrets = any(
                [*map(secrets.is_a_password, fields), *map(_reads_a_password, vars(kind).values())]
            )
            if is_likely and not has_secrets:
                yield name


def _has_a_librarys_base(kind: type) -> bool:
    return any(map(modules.found_in_a_library, set(kind.__mro__[1:]) - {object, abc.ABC, Generic}))


def _is_enums_own(name: str) -> bool:
    return name.startswith("_") and name.endswith("_")


def is_written_in_c(kind: type) -> bool:
    return bool(kind.__flags__ & 1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE


def can_be_copied(kind: type) -> bool:
    """Not if its metaclass is written in C, as those of msgspec and ctypes are."""
    *own, _, _ = type(kind).__mro__
    return not any(map(is_written_in_c, own))


def made_of(kind: Any, parts: Parts) -> tuple[Any, ...]:
    """The arguments of `_class`."""
    body = {name: vars(kind)[name] for name in _IN_THE_BODY if name in vars(kind)}
    body["__qualname__"] = kind.__qualname__
    body |= {name: member["_value_"] for name, member in parts.members.items()}
    hooked = [
        base
        for base in kind.__mro__[1:]
        if "__init_subclass__" in vars(base) and not modules.found_in_a_library(base)
    ]
    options = {"boundary": kind._boundary_} if issubclass(kind, enum.Flag) else {}
    return type(kind), kind.__name__, kind.__bases__, body, hooked, options


def reduction(kind: type, parts: Parts, *, box: list[type], subclasses: list[type]) -> Any:
    """As `reducer_override` wants it. The `subclasses` are made with it, to keep their order.

    pickle may ask twice, if the class is met again among its bases. Both get the same empty `box`.
    """
    state = parts.always, list(parts.if_named), parts.members, parts.registered, subclasses
    return _class, (box, *made_of(kind, parts)), state, None, None, _fill


@stable.name("class")
def _class(
    box: list[type],
    meta: Any,
    name: str,
    bases: tuple[type, ...],
    body: Variables,
    hooked: list[type],
    options: Variables,
) -> type:
    if box:
        return box[0]
    # Whatever a base does for each new subclass, such as to list it, the caller's has done.
    hooks = {base: vars(base).get("__init_subclass__") for base in hooked}
    for base in hooks:
        type.__setattr__(base, "__init_subclass__", classmethod(lambda cls: None))
    maker: Any = next(each for each in (enum.EnumType, abc.ABCMeta, type) if issubclass(meta, each))
    namespace = maker.__prepare__(name, bases)
    for key, value in body.items():
        namespace[key] = value
    box.append(maker.__new__(meta, name, bases, namespace, **options))
    for base, hook in hooks.items():
        type.__setattr__(base, "__init_subclass__", hook)
    return box[0]


@stable.name("fill_class")
def _fill(kind: Any, state: tuple[Any, ...]) -> None:
    always, if_named, members, registered, _ = state
    prefix = functions.label(kind.__module__, kind.__qualname__)
    stand_ins = {name: unsent.Attribute(unsent.not_named(f"{prefix}.{name}")) for name in if_named}
    functions.set_attributes(kind, stand_ins | always)
    for name, attributes in members.items():
        vars(kind.__members__[name]).update(attributes)
    for each in registered:
        abc.ABCMeta.register(kind, each)
