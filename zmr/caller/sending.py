"""Pack the variables of the user's modules, as the caller has them when a job begins.

Every variable of each module that the job leads to is sent, used or not. So are those of the other
modules, up to a size, if the job finds modules by name. What isn't sent is an error when used.
"""

import io
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from zmr import text
from zmr.caller import assignments, decorators, generators, modules, namespaces, unsent, values
from zmr.caller.namespaces import ATOMS, Namespace
from zmr.caller.pickler import Vet, found_by_name, may_be_rebound
from zmr.caller.reach import Reach
from zmr.caller.values import Bundle, Context, Entry, How, Namespaces, ValuePickler, Variables
from zmr.protocol import limits

_SHORT = 1000  # characters or bytes, for an atom
_NOTEBOOKS_OWN = ("In", "Out", "exit", "quit", "get_ipython", "open")


class _Numbered(NamedTuple):
    value: Any
    module: str  # of the first variable that holds it
    label: str
    names: list[str]  # of all that do


class _TooLarge(Exception):
    pass


class _Limited(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > limits.UNREACHED_VARIABLE:
            raise _TooLarge
        return super().write(data)


class VariablePacker:
    def __init__(self, *, remote: bool, reach: Reach, vet: Vet) -> None:
        """`reach` grows with whatever the variables lead to."""
        self.references = values.of_the_process()
        self.own: list[object] = []  # the classes and markers among them, for `Codec.own`
        self._remote = remote
        self._reach = reach
        self._vet = vet
        self._numbered: list[_Numbered] = []
        self._entries: dict[str, Namespaces] = {}
        self._sent_modules: set[str] = set()
        self._bundles: dict[int, Bundle] = {}  # by each of its numbers
        self._packed_in_full: set[int] = set()
        self._unsent: dict[int, Bundle] = {}  # those that `collect` has yet to give
        self._unfollowed = [
            name
            for name in modules.loaded()
            if not (modules.travels_by_value(name) or modules.is_running(name))
        ]
        # The job may hold a module's data before it is known to lead to the module.
        for module in self._unfollowed:
            for name, value in namespaces.data_in(module):
                self._entry(value, module=module, label=f"{module}.{name}", name=name)

    def include_script(self) -> bool:
        """For functions that look up the script's variables by name. False: it already is."""
        if "__main__" in self._entries:
            return False
        variables = namespaces.variables(sys.modules["__main__"])
        own = {n: v for n, v in variables.items() if n[0] != "_" and n not in _NOTEBOOKS_OWN}
        self._enter("__main__", [Namespace(path="", owner=None, variables=own, definitions=[])])
        return True

    def pack(self, number: int) -> None:
        """Pack in full an object that the job's functions hold."""
        self._pack(number, in_full=True)

    def follow(self) -> None:
        """Pack in full the modules that the job has been found to lead to."""
        self._reach.add_imports_of_unloaded()
        for module in [name for name in self._unfollowed if name in self._reach]:
            self._unfollowed.remove(module)
            spaces = list(namespaces.in_module(module))
            self._enter(module, spaces)
            self._sent_modules.discard(module)
            self._reach.add_functions(s.owner for s in spaces if type(s.owner) is FunctionType)
            for how, *rest in self._entries_of(module):
                if how == How.NUMBERED:
                    self._pack(rest[0], in_full=True)
                elif how == How.NAMED:
                    source, name = rest
                    if name:
                        self._reach.add_module(source)
                    else:  # The variable holds the module itself.
                        self._reach.add_tree(source)

    def collect(self, importable: Callable[[str], bool]) -> Variables:
        """All that hasn't been sent yet, of the modules that a task can import."""
        others = [name for name in self._unfollowed if name not in self._entries]
        others = list(filter(importable, others))
        while others and self._reach.anywhere:
            self._enter(name := others.pop(), namespaces.in_module(name))
        names = [name for name in self._entries if name not in self._sent_modules]
        for name in names:
            for entry in self._entries_of(name):
                if entry[0] == How.NUMBERED:
                    self._pack(entry[1], in_full=False)
        self._sent_modules.update(names)
        self._join_cycles()
        bundles = [bundle for number, bundle in self._unsent.items() if number == bundle.numbers[0]]
        self._unsent = {}
        return Variables({name: self._entries[name] for name in names}, bundles, withheld=others)

    def _entries_of(self, module: str) -> Iterator[Entry]:
        return (entry for space in self._entries[module].values() for entry in space.values())

    def _enter(self, module: str, spaces: Iterable[Namespace]) -> None:
        entered: Namespaces = defaultdict(dict)
        for path, owner, variables, definitions in spaces:
            if type(owner) is FunctionType and owner.__code__.co_qualname == path.partition("#")[0]:
                # The task's import may take another branch, or find the file edited.
                entered[path]["__code__"] = int(How.DEFINED), values.portable(owner.__code__)
            for name in definitions:
                entered[path][name] = (int(How.DEFINED),)
            for name, value in variables.items():
                label = ".".join(filter(None, [module, path, name]))
                entered[path][name] = self._entry(value, module=module, label=label, name=name)
        self._entries[module] = dict(entered)

    def _entry(self, value: Any, *, module: str, label: str, name: str) -> Entry:
        if self._is_atom(value):
            return int(How.ATOM), value
        if not (entry := self.references.get(id(value))):
            if named := _name_of(value, self._vet):
                return int(How.NAMED), *named
            entry = self.references[id(value)] = How.NUMBERED, len(self._numbered)
            self._numbered.append(_Numbered(value, module, label, []))
        if entry[0] is How.NUMBERED:
            self._numbered[entry[1]].names.append(name)
        return int(entry[0]), *entry[1:]

    def _is_atom(self, value: Any) -> bool:
        kind = type(value)
        if kind is tuple:
            return len(value) < 20 and all(map(self._is_atom, value))
        if kind is str and self._remote and value.startswith(("/", values.TOKEN)):
            return False
        return len(value) < _SHORT if kind in (str, bytes) else kind in ATOMS

    def _pack(self, number: int, *, in_full: bool) -> None:
        wanted = [number]
        while wanted:
            number = wanted.pop()
            if number not in (self._packed_in_full if in_full else self._bundles):
                wanted += self._bundle([number], in_full=in_full).needs

    def _join_cycles(self) -> None:
        """Objects that hold each other can only be loaded together."""
        while self._unsent:
            first = {number: bundle.numbers[0] for number, bundle in self._bundles.items()}
            needs = {
                first[n]: {first[m] for m in bundle.needs} for n, bundle in self._unsent.items()
            }
            try:
                TopologicalSorter(needs).prepare()
                return
            except CycleError as error:
                cycle = {number for n in error.args[1] for number in self._bundles[n].numbers}
                self._bundle(sorted(cycle), in_full=cycle <= self._packed_in_full)

    def _bundle(self, numbers: list[int], *, in_full: bool) -> Bundle:
        _, module, label, _ = self._numbered[numbers[0]]
        root = modules.import_root(module) if self._remote and module != "__main__" else ""
        bundle = Bundle(numbers, label, module="", root=root)
        try:
            try:
                bundle = self._pickled(bundle, in_full=in_full, lenient=False)
            except (_TooLarge, MemoryError):
                raise
            except Exception:
                bundle = self._pickled(bundle, in_full=in_full, lenient=True)
        except _TooLarge:
            size = text.size(limits.UNREACHED_VARIABLE)
            problem = f"it is over {size}, and {unsent.NOT_LED_TO}"
            bundle = bundle._replace(problem=problem)
        except Exception as error:
            bundle = bundle._replace(problem=text.one_line(f"{type(error).__name__}: {error}", 300))
        for number in numbers:
            self._bundles[number] = self._unsent[number] = bundle
        if in_full:
            self._packed_in_full.update(numbers)
        return bundle

    def _pickled(self, bundle: Bundle, *, in_full: bool, lenient: bool) -> Bundle:
        numbered = [self._numbered[number] for number in bundle.numbers]
        context = Context(
            references=self.references,
            root=bundle.root,
            remote=self._remote,
            vet=self._vet,
            lenient=lenient,
        )
        file = io.BytesIO() if in_full else _Limited()
        pickler = ValuePickler(file, [each.value for each in numbered], context)
        pickler.write()
        home = numbered[0].module
        if lenient:  # Only the task's own import can stand in for what is missing.
            pickler.imports(home)
        if in_full:
            self._reach.add(pickler.reach)
            if not lenient:
                self.own += pickler.classes
            self.own += [each.value for each in numbered if type(each.value) is object]
        bundle = bundle._replace(
            module=home if home in pickler.reach else "",
            data=file.getvalue(),
            needs=sorted(pickler.needs),
            lenient=lenient,
            likenesses=pickler.likenesses(),
        )
        if not lenient and not generators.is_generator(numbered[0].value):
            return bundle
        names = {name for each in numbered for name in each.names}
        found = self._assignments
        seeded = not lenient and found.seeds
        return bundle._replace(
            reassigned=seeded or not names.isdisjoint(found.assigned | found.on_demand),
            on_demand=lenient and names <= found.on_demand - found.assigned,
        )

    @cached_property
    def _assignments(self) -> assignments.Assignments:
        return assignments.find()


def _name_of(value: Any, vet: Vet) -> tuple[str, str] | None:
    """Where a task can import a module, a class or a definition from."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        name = modules.namespace(value).get("__name__", "")
        vet(name)
        is_importable = sys.modules.get(name) is value and not modules.travels_by_value(name)
        return (name, "") if is_importable else None
    if not issubclass(kind, type | FunctionType | BuiltinFunctionType | decorators.CACHED):
        return None
    vet(value.__module__ or "")
    if not found_by_name(value) or may_be_rebound(value):
        return None
    return value.__module__, value.__qualname__
