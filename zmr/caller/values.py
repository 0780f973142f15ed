"""Look into each value that a job takes, for the code in it and for what can't go as it is."""

import marshal
import os
from contextlib import suppress
from pathlib import PurePath
from types import CodeType
from typing import Any, NamedTuple

from zmr.caller import environment, folders, history, modules, remade, secrets, unsent
from zmr.caller.pickler import Scout, of_the_process
from zmr.stable import Call

_SETTINGS = 100  # entries in a dict, beyond which it is data
_AROUND_A_SETTING = ("Field", "FieldInfo", "SecretStr")  # as dataclasses and pydantic have them


class Place(NamedTuple):
    """Where a value was found."""

    trail: tuple[str, ...]  # the names that lead to it from one of the job's functions
    label: str  # of its variable, as `send=` takes it
    in_module: bool = False  # That is a module's variable, and not the script's.
    by_string: bool = False  # Only a string names it, perhaps by chance.

    def within(self, name: str) -> "Place":
        return self._replace(trail=(*self.trail, name))


class Values:
    def __init__(self, *, remote: bool) -> None:
        self.substitutes = of_the_process()  # by id: what to pickle in a value's place
        self.reductions: dict[int, tuple[Any, Any]] = {}  # as `Scout` has them
        self.folders = folders.Folders()
        self.search = secrets.Search() if remote else None
        self.meant: set[str] = set()  # all that the job's code spells, for `withhold_passwords`
        self._passwords: list[tuple[str, str, str]] = []  # each with its key and its variable
        self._remote = remote
        self._roots = tuple(folders.roots()) if remote else ()
        self._substituted: list[object] = []  # It keeps their ids from being used again.

    def examine(self, value: object, place: Place) -> Scout:
        try:
            scout = self._scout(value, place, lenient=False)
        except Exception as error:
            scout = self._scout_what_can_go(value, place, error=error)
        self.reductions |= scout.reductions
        return scout

    def search_code(self, code: CodeType, place: Place) -> None:
        if self.search:
            self.search.look(marshal.dumps(code), where=place.label, is_code=True)

    def withhold_passwords(self, *, send: set[str]) -> None:
        """A value goes whole, but for a text under a key such as "password" that nothing names."""
        for text, key, label in self._passwords:
            if key not in self.meant and send.isdisjoint(modules.lineage(label)):
                message = f"{key!r} in {unsent.not_named(label)}"
                self.substitutes.setdefault(id(text), Call(unsent.StandIn, message))

    def _note_passwords(self, table: dict[Any, Any], place: Place) -> None:
        for key in filter(secrets.is_a_password, table):
            value = table[key]
            if type(value).__name__ in _AROUND_A_SETTING:
                value = getattr(value, "default", None) or getattr(value, "_secret_value", None)
            shortest = 16 if key.lower().endswith("token") else secrets.SHORTEST  # not a lexer's
            if type(value) is str and len(value) >= shortest and value != key:
                self._passwords.append((value, key, place.label))

    def _scout(self, value: object, place: Place, *, lenient: bool) -> Scout:
        name = place.trail[-1]
        scout = Scout(
            self.search, remote=self._remote, name=name, lenient=lenient, makes_locks=lenient
        )
        if self.search:
            self.search.where = place.label
            scout.persistent_id = lambda each: self._substitute(each, whole=value, place=place)
        scout.dump(value)
        return scout

    def _scout_what_can_go(self, value: object, place: Place, *, error: Exception) -> Scout:
        if not (place.in_module or place.by_string or modules.holding(value)):
            first, *names = place.trail
            through = f" uses {' -> '.join(map(repr, names))}, which" if names else ""
            raise TypeError(unsent.cannot_be_sent(first + through, str(error))) from None
        scout = Scout(remote=self._remote)  # of a value that stays behind whole
        message = unsent.cannot_be_sent(place.label, str(error))
        substitutes = {id(value): Call(unsent.StandIn, message)}
        if not isinstance(error.__cause__, RecursionError):  # A second try would never end.
            with suppress(Exception):
                rest = self._scout(value, place, lenient=True)
                substitutes, recipes = remade.plan(value, rest.unpicklable, place.label)
                scout = scout if id(value) in substitutes else rest
                scout.code += recipes
        self.substitutes = substitutes | self.substitutes
        return scout

    def _substitute(self, value: Any, *, whole: object, place: Place) -> Call | None:
        """This is called for every object, so the usual ones leave early."""
        kind = type(value)
        substitute = None
        if kind is dict and environment.is_copy(value):
            substitute = environment.copy_of(value)
        elif kind is dict and len(value) <= _SETTINGS:
            self._note_passwords(value, place)
        elif (kind is str or issubclass(kind, PurePath)) and str(value).startswith(self._roots):
            substitute = self._for_path(value, whole=whole, place=place)
        if substitute:
            self._substituted.append(value)
            return self.substitutes.setdefault(id(value), substitute)
        return None

    def _for_path(self, value: str | PurePath, *, whole: object, place: Place) -> Call | None:
        """A path that an import found beside its module leads to the worker's copy."""
        path = PurePath(value)
        root = max(filter(path.is_relative_to, self._roots), key=len, default=None)
        if not (root and os.path.exists(path) and (place.in_module or modules.holding(whole))):
            return None
        is_written_out = any(history.mentioning(*map(str, [path, *path.parents[:-1]])))
        if is_written_out or history.assigners(place.trail[-1]):
            return None
        return Call(type(value), self.folders.add(str(path), root=root, held=True))
