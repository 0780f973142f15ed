"""Open the programs, parts and results that zmr 0.2.0 stored. All of that migration is here.

Such a program has the whole source of the user's modules, and the caller's values for all of their
variables. So the modules are imported, and then given those values. Its pickles name the modules
that zmr had then.
"""

import io
import marshal
import os
import pickle
import sys
from abc import ABC
from collections import namedtuple
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from msgspec import Struct, convert, msgpack
from xxhash import xxh3_64_hexdigest

from zmr import stable
from zmr.caller import functions, generators, logs, modules, remade, unsent, zones
from zmr.caller.world import Interpreter
from zmr.engine.program import Program, ProgramPart, Step
from zmr.inputs.databases import Query
from zmr.stored import aggregates, readers

_PREFIXES = {"zmr.data.arrays": "numpy_", "zmr.data.frames": "pandas_", "zmr.data.arrow": ""}
_OTHERS = {
    ("zmr.data.codec", "job_own"): "job_own",
    ("zmr.data.defaults", "Default"): "Default",
    ("zmr.inputs.items", "Frozen"): "Frozen",
    ("zmr.caller.decorators", "_cached"): "cached",
    ("zmr.caller.decorators", "_register"): "register",
    ("zmr.caller.generators", "behind"): "modules_generator",
    ("zmr.caller.values", "_empty_cell"): "cell",
    ("zmr.caller.values", "_set_attributes"): "set_attributes",
}
_DEFINED, _ATOM, _NAMED, _NUMBERED, _PATH, _UNSENT = range(6)  # how each entry begins
_REGISTERED = "<registered> "

Entry = tuple[Any, ...]


def renamed(module: str, name: str) -> tuple[str, str]:
    """For `Codec.renamed`."""
    if module in _PREFIXES:
        return stable.MODULE, _PREFIXES[module] + name
    return (stable.MODULE, _OTHERS[module, name]) if (module, name) in _OTHERS else (module, name)


class _Part(Struct, array_like=True):
    pickles: bytes
    files: list[tuple[bytes, int, bool]]
    variables: bytes = b""
    interpreter: bytes = b""
    modules: list[str] = []


class _Interpreter(NamedTuple):
    settings: dict[str, bytes]
    levels: logs.Levels
    zone: zones.Zone
    versions: dict[str, str]


class _Bundle(NamedTuple):
    """The pickle of one variable's object, or of several that hold each other."""

    numbers: list[int]
    label: str
    module: str
    root: str  # the caller's import root
    data: bytes
    needs: Collection[int]
    lenient: bool
    reassigned: bool  # It may not be the object that the import made.
    on_demand: bool  # A function makes it when it finds that the variable is None.
    likenesses: Collection[str]
    problem: str  # why there is no pickle


class _Variables(NamedTuple):
    modules: dict[str, dict[str, dict[str, Entry]]]  # by a path within the module, and then by name
    bundles: list[_Bundle]
    withheld: list[str]


class Migration:
    """Loads one job's program."""

    def __init__(self, root: Path) -> None:
        """The modules' files are in `root`."""
        self._root = str(root)
        self._variables = _Variables(
            modules={}, bundles=[], withheld=[]
        )  # of the part that is open
        self._bundles: dict[int, _Bundle] = {}
        self._objects: dict[int, Any] = {}
        self._imported: dict[int, Any] = {}  # what the imports here made, by the same numbers
        self._classes: dict[int, type] = {}
        self._script: dict[str, Entry] = {}

    def open(self, head: bytes) -> ProgramPart:
        """All but the pickles are then in today's form."""
        old = msgpack.decode(head, type=_Part)
        part = ProgramPart(pickles=old.pickles, files=old.files, modules=old.modules)
        if old.interpreter:
            part.interpreter = Interpreter(**self._unpickler(old.interpreter).load()._asdict())
        none = _Variables(modules={}, bundles=[], withheld=[])
        self._variables = self._unpickler(old.variables).load() if old.variables else none
        return part

    def unpickle(self, part: ProgramPart) -> tuple[Program | None, list[object]]:
        """Gives the program, if this is the first part, and more of `Codec.own`."""
        variables = self._variables
        self._bundles |= {number: each for each in variables.bundles for number in each.numbers}
        self._script |= variables.modules.pop("__main__", {}).get("", {})
        spaces = self._import(variables)
        unpickler = self._unpickler(part.pickles)
        program = unpickler.load()
        for function in unpickler.load():  # Each may look up the script's variables by name.
            script = {name: self._value(name, entry) for name, entry in self._script.items()}
            vars(sys.modules["__main__"]).update(script)
            function.__globals__.update(script | function.__globals__)
        own = [each for more in iter(unpickler.load, []) for each in more]
        # Loading a class may add it to a module's list, so all is loaded before any is set.
        wanted = [(owner, self._values(label, entries)) for label, owner, entries in spaces]
        for owner, values in wanted:
            _set_variables(owner, values)
        for name in sys.modules.keys() & variables.withheld:
            module = vars(sys.modules[name])
            data = (each for each in module if not (callable(module[each]) or each[0] == "_"))
            module.update({each: unsent.withheld(f"{name}.{each}") for each in data})
        part.withheld_modules = variables.withheld
        return program, own

    def _import(self, variables: _Variables) -> list[tuple[str, Any, dict[str, Entry]]]:
        """Each module, class and function that has variables, with its label and its entries."""
        spaces = []
        for module, paths in variables.modules.items():
            for path, entries in paths.items():
                with suppress(Exception):  # If the job needs this, its own import fails too.
                    owner = _find_definition(import_module(module), path)
                    spaces.append((".".join(filter(None, [module, path])), owner, entries))
        for _, owner, entries in spaces:
            for name, (how, *rest) in entries.items():
                if how == _NUMBERED:
                    self._imported.setdefault(
                        rest[0], vars(owner).get(name, getattr(owner, name, None))
                    )
        return spaces

    def _values(self, label: str, entries: dict[str, Entry]) -> dict[str, Any]:
        return {name: self._value(f"{label}.{name}", entry) for name, entry in entries.items()}

    def _value(self, label: str, entry: Entry) -> Any:
        try:
            return self._resolve(entry)
        except Exception as error:
            return _stand_in(label, f"loading it there raised {error!r}")

    def _resolve(self, entry: Entry, bundle: _Bundle | None = None) -> Any:
        how, *rest = entry
        if how == _DEFINED:  # A function's code may follow.
            return marshal.loads(rest[0]) if rest else _AS_IMPORTED
        if how == _ATOM:
            return rest[0]
        if how == _NAMED:
            return self._find(*rest)
        if how == _NUMBERED:
            if rest[0] not in self._objects:
                its = self._bundles[rest[0]]
                self._objects |= zip(its.numbers, self._load(its), strict=True)
            return self._objects[rest[0]]
        assert bundle
        if how == _PATH:
            kind, below = rest[0], os.fsdecode(rest[1])
            return kind((self._root if os.path.exists(self._root + below) else bundle.root) + below)
        return self._imported_part(bundle, *rest)

    def _load(self, bundle: _Bundle) -> list[Any]:
        if bundle.problem:
            return [_stand_in(bundle.label, bundle.problem) for _ in bundle.numbers]
        imported = self._imported.get(bundle.numbers[0])
        if bundle.on_demand and imported is None:
            return [None]
        if generators.is_generator(type(imported)) and not bundle.reassigned:
            reduced = generators.reduction(imported, name=bundle.label.rpartition(".")[2])
            if reduced is not NotImplemented:
                return [generators.fresh(lambda: imported)]
        loaded: list[Any] = self._unpickler(bundle.data, bundle).load()
        return loaded

    def _imported_part(self, bundle: _Bundle, index: int, kind: str, likeness: str) -> Any:
        """For something that couldn't be pickled."""
        imported = [self._imported.get(number) for number in bundle.numbers]
        parts = [] if bundle.reassigned else remade.unpicklable_in(imported, with_locks=True)
        for part in [*parts[index : index + 1], *parts]:
            if xxh3_64_hexdigest(remade.shown(part).replace(self._root, "").encode()) == likeness:
                return part
        return _stand_in(bundle.label, f"it is or holds a {kind}")

    def _unpickler(self, data: bytes, bundle: _Bundle | None = None) -> pickle.Unpickler:
        return _Unpickler(data, find=self._find, resolve=partial(self._resolve, bundle=bundle))

    def _find(self, module: str, name: str) -> Any:
        module, name = renamed(module, name)
        if not module.startswith("zmr.") or (module == "zmr.agg"):
            return stable.find_named(module, name)
        own = {"_class_once": self._class_once, "find_named": self._find}
        if found := own.get(name) or _MAKERS.get(name):
            return found
        if name in _CONVERSIONS:
            layout = ABC if module.startswith("zmr.agg") else object  # as today's class has it
            return type(name, (layout,), {"__setstate__": _convert})
        if module == "zmr.agg.kinds":
            return aggregates.KINDS[name.lower()]
        return stable.find_named("zmr", name)

    def _class_once(self, key: int, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
        if key not in self._classes:
            self._classes[key] = make(*arguments)
        return self._classes[key]


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, *, find: Any, resolve: Any) -> None:
        super().__init__(io.BytesIO(data))
        self._find = find
        self._resolve = resolve

    def find_class(self, module: str, name: str) -> Any:
        return self._find(module, name)

    def persistent_load(self, entry: Entry) -> Any:
        return self._resolve(entry)


# The user's modules

_AS_IMPORTED = object()


def _stand_in(label: str, why: str) -> unsent.StandIn:
    return unsent.StandIn(unsent.cannot_be_sent(label, why))


def _find_definition(owner: Any, path: str) -> Any:
    """In "Car.speed#1", the number says which of a property's functions is meant."""
    for step in filter(None, path.split(".")):
        name, _, number = step.partition("#")
        owner = {**vars(owner), **getattr(owner, "__members__", {})}[name]
        if type(owner) is property:
            owner = list(filter(None, (owner.fget, owner.fset, owner.fdel)))[int(number or 0)]
        elif type(owner) in (staticmethod, classmethod):
            owner = owner.__func__
    return owner


def _set_variables(owner: Any, values: dict[str, Any]) -> None:
    if isinstance(owner, ModuleType):
        for name in vars(owner).keys() - values.keys():  # The caller had deleted these.
            if not (modules.is_special(name) or isinstance(vars(owner)[name], ModuleType)):
                delattr(owner, name)
    for name, value in values.items():
        if name.startswith(_REGISTERED):
            owner.register(value)
        elif name == "__code__":
            owner.__code__ = _in_file(value, owner.__code__.co_filename)
        elif value is not _AS_IMPORTED and vars(owner).get(name, _AS_IMPORTED) is not value:
            functions.assign(owner, name, value)


def _in_file(code: CodeType, filename: str) -> CodeType:
    constants = [_in_file(c, filename) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.replace(co_filename=filename, co_consts=tuple(constants))


def _function_in(module: str, code: bytes, name: str, closure: Any) -> FunctionType:
    variables = vars(import_module(module))
    filename = variables.get("__file__") or module
    return FunctionType(_in_file(marshal.loads(code), filename), variables, name, None, closure)


def _fill_cell(cell: CellType, contents: list[Any]) -> None:
    [cell.cell_contents] = contents


# zmr's own objects


def _convert(old: Any, state: dict[str, Any]) -> None:
    """An object is loaded with the attributes that its class had then, and turns into today's."""
    today = _CONVERSIONS[type(old).__name__](state)
    vars(old).update(vars(today))
    old.__class__ = type(today)


def _reader(kind: str, state: dict[str, Any]) -> Any:
    fields = {**state, "reader": kind, "paths": list(map(os.fsencode, state["patterns"]))}
    objects = []
    if options := state.get("options"):
        columns = {name: each.__name__ for name, each in options.columns.items()}
        fields |= vars(options) | {"columns": columns}
    if query := state.get("_query"):
        fields |= {"query": query.text, "params": 0, "keyed": state["_keyed"]}
        objects.append(query.params)
    return readers.load(convert(fields, readers.StoredReader), objects)


_MAKERS: dict[str, Any] = {
    "Bundle": _Bundle,
    "Figures": dict,
    "Interpreter": _Interpreter,
    "Levels": logs.Levels,
    "Options": SimpleNamespace,
    "Parquet": SimpleNamespace,
    "Skipped": namedtuple("Skipped", "where record error"),
    "Variables": _Variables,
    "Zone": zones.Zone,
    "_fill_cell": _fill_cell,
    "_function_in": _function_in,
}
_CONVERSIONS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "Program": lambda state: Program(**state),
    "Step": lambda state: Step(**state),
    "Query": lambda state: Query(state["database"], state["text"], state["params"]),
    "Histogram": lambda state: aggregates.KINDS["histogram"](state["edges"]),
    "Quantile": lambda state: aggregates.KINDS["quantile"](state["q"]),
    "Several": lambda state: aggregates.KINDS["several"](state["parts"]),
    "Top": lambda state: aggregates.KINDS["top"](state["k"]),
    **{
        name: partial(_reader, name.lower())
        for name in ("Csv", "Files", "Jsonl", "Lines", "Paths", "Sql", "Tables")
    },
}
