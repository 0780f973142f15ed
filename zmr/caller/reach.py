"""Find all that a job names, and so takes along.

The job's functions name variables of their modules, and attributes of any module or class that the
job holds. The values of those hold more functions, classes and modules, which name more. Some
strings count as names too; see `mentions`. Nothing else is sent.

Each variable is listed after all that its value needs, and a task sets them in that order.
A step is a generator that yields the steps to take first, since a chain of them may be long.
"""

import sys
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from zmr.caller import classes, environment, functions, modules, remade, spelling, statements
from zmr.caller.libraries import Libraries
from zmr.caller.mentions import Mentions
from zmr.caller.modules import Variables
from zmr.caller.values import Place, Values
from zmr.stable import Call

Step = Iterator["Step"]


_ANY = "*"  # the alias of a module that the job has by no name


@dataclass(kw_only=True)
class _Owner:
    """A module or a class of the user's."""

    target: object  # what a task has for it
    label: str
    unnamed: Variables  # so far
    in_module: bool  # as `Place` has it
    aliases: set[str] = field(default_factory=set)  # the names by which the job's code has it


def _take(step: Step) -> None:
    steps = [step]
    while steps:
        if first := next(steps[-1], None):
            steps.append(first)
        else:
            steps.pop()


class Reach:
    def __init__(self, *, remote: bool) -> None:
        self.values = Values(remote=remote)
        self.libraries = Libraries()
        self.mentions = Mentions()
        self.sent: list[str] = []  # the variables, by their labels
        self.calls: list[tuple[str, Call]] = []  # that set those, for the packer to empty
        self.own: list[object] = []  # classes and markers, for `Codec.own`
        self.classes: dict[int, classes.Parts] = {}  # by id
        self.modules: set[str] = set()  # the user's
        self.late: dict[str, str] = {}  # the paths of those that the caller hasn't imported
        self.late_code: dict[str, CodeType] = {}
        self._remote = remote
        self._owners: dict[int, _Owner] = {}  # by the id of a class, or of a module's variables
        self._seen: dict[int, object] = {}
        self._sent_whole: set[str] = set()

    def add(self, value: object, name: str) -> None:
        _take(self._value(value, Place(trail=(name,), label=name)))

    def add_named(self, label: str) -> bool:
        """For a module, or a variable of a module or a class. False means that there is none."""
        for module in ("__main__", *modules.lineage(label)):
            _take(self._import(module))
        self._sent_whole.add(label)
        self.mentions.names.update(label.split("."))
        place = Place(trail=("send=",), label=label)
        for _ in label.split("."):  # A class has to be sent before its attributes can be.
            for owner in list(self._owners.values()):
                for name in list(owner.unnamed):
                    its_label = functions.label(owner.label, name)
                    if label == owner.label or f"{label}.".startswith(f"{its_label}."):
                        _take(self._variable(owner, name, place))
        is_late = not self.late.keys().isdisjoint(modules.lineage(label))
        return is_late or label in self.modules or label in self.sent

    def settle(self) -> None:
        """Follow what only all of the job's code can tell, until nothing more is found."""
        steps = (self._by_strings, self._late_modules, self._found_classes, self._library_changes)
        before = None
        while before != (now := (len(self._seen), len(self.mentions.names), len(self.modules))):
            before = now
            for step in steps:
                _take(step())
        self.values.withhold_passwords(send=self._sent_whole)

    def shell_of(self, variables: Variables) -> object:
        return self._owners[id(variables)].target

    def _value(self, value: Any, place: Place) -> Step:
        if issubclass(type(value), ModuleType):
            yield self._module(modules.namespace(value), alias=place.trail[-1])
            return
        if id(value) in self._seen or id(value) in self.values.substitutes:
            return
        self._seen[id(value)] = value
        if type(value) is remade.Recipe:
            yield self._code(value.code, vars(value.module), place, ignored=value.bound)
        elif type(value) is FunctionType and modules.are_users(value.__globals__):
            yield self._function(value, place)
        elif type(value) not in (NoneType, bool, int, float):
            yield self._data(value, place)

    def _data(self, value: Any, place: Place) -> Step:
        if not environment.is_copy(value):
            self.mentions.strings.update(spelling.strings_in(value))
        if type(value) is str and not self._remote:
            return
        scout = self.values.examine(value, place)
        self.own += scout.markers
        for each in scout.imported:
            yield self._import(self.libraries.add(each))
        for each in scout.code:
            if issubclass(type(each), ModuleType):
                yield self._module(modules.namespace(each), alias=_ANY)
            elif each is not value:
                yield self._value(each, place)
            elif isinstance(value, type):
                yield self._class(value, place)
            else:
                yield self._function(value, place)

    def _variable(self, owner: _Owner, name: str, place: Place) -> Step:
        if name in owner.unnamed:
            value = owner.unnamed.pop(name)
            label = functions.label(owner.label, name)
            place = place.within(name)._replace(label=label, in_module=owner.in_module)
            yield self._value(value, place)
            self.sent.append(label)
            self.calls.append((label, Call(functions.assign, owner.target, name, value)))

    def _function(self, function: FunctionType, place: Place) -> Step:
        place = _at_its_definition(function, place)
        yield self._code(function.__code__, function.__globals__, place)
        yield self._annotations(function, function.__globals__, place)
        held = [functions.contents(cell, name) for name, cell in functions.cells_of(function)]
        held += [functions.defaults_of(function), functions.attributes_of(function)]
        for name, value in (pair for each in held for pair in each.items()):
            yield self._value(value, place.within(name))

    def _annotations(self, defined: Any, module: Variables, place: Place) -> Step:
        """A library looks up those that are strings."""
        annotations = functions.annotations(defined).values()
        texts = (getattr(each, "__forward_arg__", each) for each in _with_arguments(annotations))
        source = ", ".join(each for each in texts if type(each) is str)
        if source and modules.are_users(module):
            with suppress(SyntaxError):
                code = compile(source, "", "eval")
                yield self._code(code, module, place._replace(by_string=True))

    def _code(
        self, code: CodeType, module: Variables, place: Place, *, ignored: Set[str] = frozenset()
    ) -> Step:
        yield self._module(module)
        if owner := self._owners.get(id(module)):  # A library's function has all of its module.
            if "__file__" in spelling.of(code).variables:
                self._place_files(module, beside=True)
            yield self._spell(code, module.get("__package__"), place)
            for name in sorted(spelling.of(code).variables - ignored):
                yield self._variable(owner, name, place)
            yield self._attributes_of_what_is_held(place)

    def _spell(self, code: CodeType, package: str | None, place: Place) -> Step:
        self.mentions.add(spelling.of(code))
        if not modules.is_special(code.co_name):  # A dataclass's `__eq__` reads every field.
            self.values.meant |= spelling.all_of(code)
        self.values.search_code(code, place)
        for imported in spelling.imports_of(code, package):
            self.libraries.names.update(modules.lineage(imported))
            is_a_function = code.co_name != "<module>"
            if is_a_function:  # `from config import LIMIT` reads `config.LIMIT`.
                self.mentions.reads.update(pairwise(imported.split(".")))
            for name in modules.lineage(imported):
                yield self._import(name, alias=name.rpartition(".")[2] if is_a_function else _ANY)

    def _attributes_of_what_is_held(self, place: Place) -> Step:
        mentions = self.mentions
        for owner in [each for each in self._owners.values() if each.aliases]:
            # Once it is passed around, any attribute that the code reads may be one of its own.
            is_anywhere = _ANY in owner.aliases or not owner.aliases.isdisjoint(mentions.passed)
            for name in sorted(owner.unnamed.keys() & mentions.attributes):
                if is_anywhere or any((alias, name) in mentions.reads for alias in owner.aliases):
                    yield self._variable(owner, name, place)

    def _class(self, kind: type, place: Place) -> Step:
        place = _at_its_definition(kind, place)
        self.own.append(kind)
        self.classes[id(kind)] = parts = classes.parts_of(kind)
        module = modules.namespace(sys.modules.get(kind.__module__))
        homes = [] if classes.can_be_copied(kind) else [(kind.__module__, kind.__qualname__)]
        if recipe := remade.recipe_for(homes):
            self.values.substitutes[id(kind)] = Call(functions.same, recipe)
            yield self._value(recipe, place)
            yield self._annotations(kind, module, place)
            return
        label = functions.label(kind.__module__, kind.__qualname__)
        self._owners[id(kind)] = _Owner(
            target=kind, label=label, unnamed=dict(parts.if_named), in_module=place.in_module
        )
        yield self._import(kind.__module__)
        yield self._annotations(kind, module, place)
        yield self._value((classes.made_of(kind, parts), parts.members, parts.registered), place)
        for name, value in parts.always.items():
            yield self._value(value, place.within(name))
        self._owners[id(kind)].aliases.add(_ANY)
        yield self._attributes_of_what_is_held(place)

    def _import(self, name: str, *, alias: str = "") -> Step:
        if name in sys.modules:
            yield self._module(modules.namespace(sys.modules[name]), alias=alias)
        elif name not in self.modules and (path := modules.users_file(name)):
            self._add_late(name, path)

    def _add_late(self, name: str, path: str) -> None:
        self.modules.add(name)
        self.late[name] = path
        self.values.folders.add(path, root=modules.import_root(name, path))

    def _module(self, module: Variables, *, alias: str = "") -> Step:
        """With an `alias`, the job holds it, and so can read its attributes."""
        name = module.get("__name__", "")
        place = Place(trail=(name,), label=name)
        if id(module) not in self._owners and modules.are_users(module):
            file, folders = self._place_files(module, beside=False)
            shell = functions.shell_of(module, file=file, folders=folders)
            unnamed = {each: module[each] for each in functions.variables_of(module)}
            in_module = bool(modules.import_name(module))
            owner = _Owner(target=shell, label=name, unnamed=unnamed, in_module=in_module)
            self._owners[id(module)] = owner
            self.calls.append((name, shell))
            if in_module:
                self.modules.add(name)
            for special in ("__all__", "__getattr__"):
                yield self._variable(owner, special, place)
        elif id(module) not in self._owners and name in sys.modules:
            self.libraries.add(sys.modules[name], is_held=bool(alias))
            if (path := modules.location(module)) and not modules.is_library(name, path):
                self._add_late(name, path)  # The user has compiled it, so it goes as a file.
        if "." in name:
            yield self._import(name.rpartition(".")[0])
        if alias and (held := self._owners.get(id(module))) and alias not in held.aliases:
            held.aliases.add(alias)
            yield self._attributes_of_what_is_held(place)

    def _place_files(self, module: Variables, *, beside: bool) -> tuple[object, list[Any]]:
        """What a task has for the module's `__file__` and `__path__`."""
        name = modules.import_name(module)
        path = modules.location(module)
        file = module.get("__file__")
        folders = list(module.get("__path__", ()))
        if not (self._remote and path and name):
            return file, folders
        add = partial(self.values.folders.add, root=modules.import_root(name, path), beside=beside)
        return file and add(file), list(map(add, folders))

    def _by_strings(self) -> Step:
        for name in self.mentions.module_names():
            yield self._import(name, alias=_ANY)
        place = Place(trail=("a string",), label="", by_string=True)
        for owner in list(self._owners.values()):
            for name in self.mentions.looked_up(owner.unnamed, is_held=bool(owner.aliases)):
                yield self._variable(owner, name, place)

    def _late_modules(self) -> Step:
        """A task imports these, so all that their imports will run is the job's code."""
        mentions = self.mentions
        for name, path in list(self.late.items()):
            if path.endswith(".py"):
                is_whole = not self._remote or name in self._sent_whole
                needed = None if is_whole else mentions.names | mentions.words(is_held=True)
                self.late_code[name] = code = statements.pruned(name, path, needed)
                spelled = spelling.of(code)
                place = Place(trail=(name,), label=name)
                package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
                yield self._spell(code, package, place)
                taken = {each for each, known_as in spelled.taken if known_as in mentions.names}
                if any(each.endswith("*") for each in spelled.imports):
                    taken |= mentions.names
                mentions.names |= taken
                mentions.attributes |= taken
                if "__file__" in spelled.variables:
                    self.values.folders.add(path, root=modules.import_root(name, path), beside=True)
                yield self._attributes_of_what_is_held(place)

    def subclasses_of(self, kind: type) -> list[type]:
        return type.__subclasses__(kind) if "__subclasses__" in self.mentions.names else []

    def _found_classes(self) -> Step:
        """Those that the job comes to by `__subclasses__`, or by loading a pickled model."""
        for kind in [each for each in self.own if isinstance(each, type)]:
            for subclass in self.subclasses_of(kind):
                yield self._value(subclass, Place(trail=(kind.__name__,), label=subclass.__name__))
        for module in modules.loaded_and_script() if self.mentions.unpickles else ():
            for name in classes.likely_models(module, called=self.mentions.attributes):
                yield self._module(module)
                place = Place(trail=("a pickle",), label=name, by_string=True)
                yield self._variable(self._owners[id(module)], name, place)

    def _library_changes(self) -> Step:
        for recipe in self.libraries.new_registrations(self.mentions.attributes):
            label = f"what {recipe.module.__name__} registers with a library"
            yield self._value(recipe, Place(trail=(label,), label=label, by_string=True))
            self.calls.append((label, Call(functions.same, recipe)))
        for owner, name, value in self.libraries.new_patches(self.mentions.names):
            label = f"{owner.__name__}.{name}"
            yield self._value(value, Place(trail=(label,), label=label, by_string=True))
            self.sent.append(label)
            self.calls.append((label, Call(functions.assign, owner, name, value)))


def _with_arguments(annotations: Iterable[Any]) -> Iterator[Any]:
    """Each, and what is within it, as "Row" is in `list["Row"]`."""
    for each in annotations:
        yield each
        if get_origin(each) not in (None, Annotated, Literal):
            yield from _with_arguments(get_args(each))


def _at_its_definition(defined: Any, place: Place) -> Place:
    """What a module defines is that module's, by whichever variable the job came to it."""
    module = defined.__module__
    is_modules = module != "__main__" and "<locals>" not in defined.__qualname__
    return place._replace(in_module=True) if is_modules and modules.is_users(module) else place
