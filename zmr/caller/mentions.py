"""All that a job's code spells, and which of its strings count as names.

Most strings are only text: a column called "token" isn't the script's variable `token`. So one is a
name only in a form in which the job's code could look it up.
"""

import re
from collections.abc import Iterator
from itertools import filterfalse
from types import FunctionType

from zmr.caller import modules, secrets
from zmr.caller.spelling import Spelling

# The names by which code looks up a string in its own module, in any other, in a query, or as a
# module of its own.
_IN_GLOBALS = {"eval", "exec", "globals", "modules"}
_IN_DICTS = {"__dict__", "globals", "modules", "vars"}
_IN_ATTRIBUTES = {"attrgetter", "getattr", "hasattr", "methodcaller", *_IN_DICTS, *_IN_GLOBALS}
_IN_QUERIES = {"eval", "execute", "query", "sql"}
_AS_MODULES = {"__import__", "files", "get_data", "import_module", "locate", "modules", "resources"}
_UNPICKLERS = {"cloudpickle", "dill", "joblib", "pickle", "torch"}
_DOTTED = re.compile(r"\w[\w.]*")


class Mentions:
    def __init__(self) -> None:
        self.names: set[str] = set()  # of variables and of attributes
        self.attributes: set[str] = set()
        self.reads: set[tuple[str, str]] = set()  # These and the next are as `Spelling` has them.
        self.passed: set[str] = set()
        self.keys: set[str] = set()
        self.strings: set[str] = set()  # also those that the job's variables hold

    def add(self, spelled: Spelling) -> None:
        self.names |= spelled.variables | spelled.attributes
        self.attributes |= spelled.attributes
        self.reads |= spelled.reads
        self.passed |= spelled.passed
        self.keys |= spelled.keys
        self.strings |= spelled.strings

    @property
    def unpickles(self) -> bool:
        return "read_pickle" in self.names or (
            self._uses(_UNPICKLERS) and self._uses({"load", "loads"})
        )

    def module_names(self) -> Iterator[str]:
        """One that ends in a dot or an underscore names each imported module that it begins."""
        for text in self._dotted() if self._uses(_AS_MODULES) else ():
            yield from modules.lineage(text.rstrip("."))
            if text.endswith((".", "_")):
                yield from (each for each in modules.loaded() if each.startswith(text))

    def file_names(self) -> set[str]:
        """A bare word such as "credentials" is more likely a column."""
        parts = {part for text in self.strings for part in text.split("/")}
        return {part for part in parts if "." in part or not secrets.is_a_password(part)}

    def words(self, *, is_held: bool) -> set[str]:
        """Those that may be looked up in a module or a class, given whether the job holds it."""
        words = set()
        if self._uses(_IN_ATTRIBUTES if is_held else _IN_GLOBALS):
            words = {word for text in self._dotted() for word in text.split(".")}
        if not (self.names - self.attributes).isdisjoint(("eval", "exec")):
            words.update(re.findall(r"\w+", " ".join(self.strings)))
        if self._uses(_IN_QUERIES):
            for text in re.findall(r"(?<!\w)@([\w.]+)", " ".join(self.strings)):
                words.update(text.split("."))
        if is_held and self._uses({"format"}):
            words.update(re.findall(r"{\w*\.(\w+)", " ".join(self.strings)))
        return set(filterfalse(secrets.is_a_password, words))

    def looked_up(self, variables: modules.Variables, *, is_held: bool) -> list[str]:
        """Of a module's or a class's. A word that ends in "_" names the functions it begins."""
        words = self.words(is_held=is_held)
        beginnings = tuple(word for word in words if word.endswith("_") and word.strip("_"))
        queries = (text for text in self.strings if re.search(r"(?i)\bfrom\s", text))
        tables = set(re.findall(r"\w+", " ".join(queries))) if self._uses(_IN_QUERIES) else set()
        return [
            name
            for name, value in (variables.items() if words or tables else ())
            if name in words
            or (name.startswith(beginnings) and type(value) is FunctionType)
            or (name in tables and any(hasattr(type(value), each) for each in ("shape", "schema")))
        ]

    def _dotted(self) -> list[str]:
        texts = self.strings | self.keys if self._uses(_IN_DICTS) else self.strings
        return sorted(filter(_DOTTED.fullmatch, texts))

    def _uses(self, names: set[str]) -> bool:
        return not self.names.isdisjoint(names)
