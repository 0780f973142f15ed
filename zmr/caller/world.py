"""All that a task takes over from its caller, and when it does."""

import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from zmr.caller import logs, modules, pickler, settings, zones
from zmr.caller.imports import ImportWatcher
from zmr.caller.restoring import Restorer
from zmr.caller.values import Variables


class Interpreter(NamedTuple):
    """How the caller's is set."""

    settings: dict[str, bytes]  # pickled apart, so that none is loaded before its module is
    levels: logs.Levels
    zone: zones.Zone
    versions: dict[str, str]  # of the libraries that the job's pickles name


def describe(*, remote: bool, libraries: Iterable[str] = ()) -> Interpreter:
    """This process's."""
    versions = {n: modules.namespace(sys.modules.get(n)).get("__version__") for n in libraries}
    return Interpreter(
        # A setting may hold a function, such as numpy's formatter.
        settings={name: cloudpickle.dumps(value) for name, value in settings.read().items()},
        levels=logs.levels(),
        zone=zones.current(remote=remote),
        versions={name: version for name, version in versions.items() if type(version) is str},
    )


class World:
    """A task process's copy of the caller's."""

    def __init__(self, caller: Interpreter, *, remote: bool, scratch: Path) -> None:
        self.variables = Restorer(remote=remote)
        self._caller = caller
        self._scratch = scratch
        self._unapplied = dict(caller.settings)
        self._imports = ImportWatcher(self._importing)
        self._imports.names.update(caller.settings)
        self._settled = False
        self._depth = 0
        pickler.around_new_class = self.variables.as_imported
        self._set_zone()

    def add(self, variables: Variables) -> None:
        self._imports.names.update(variables.modules, variables.withheld)
        self.variables.add(variables)

    def settle(self) -> None:
        """Call once the program is loaded, since its imports may change settings or warn."""
        if not self._settled:
            self._settled = True
            self._apply()
            self._set_zone()
            logs.adopt(self._caller.levels)

    def close(self) -> None:
        sys.meta_path.remove(self._imports)

    def other_versions(self) -> str:
        """For an error: the libraries that are not the same here as in the caller."""
        notes = []
        for name, theirs in self._caller.versions.items():
            if (ours := getattr(sys.modules.get(name), "__version__", theirs)) != theirs:
                notes.append(f"The caller has {name} {theirs}, and this worker has {ours}.")
        return " ".join([*notes, "Ask for the caller's with requirements=."]) if notes else ""

    @contextmanager
    def _importing(self, name: str) -> Iterator[None]:
        """Whatever one of the user's modules sets as it is imported, the caller already has."""
        users = name in self.variables.modules
        outermost = self._settled and not self._depth
        before = settings.read() if users and outermost else {}
        self._depth += 1
        try:
            with self.variables.importing(name) if users else nullcontext():
                yield
        finally:
            self._depth -= 1
        if outermost:
            for module, value in before.items():
                settings.write(module, value)
            self._apply()
        if users and outermost:
            self._set_zone()
            logs.adopt(self._caller.levels)

    def _apply(self) -> None:
        for name in [name for name in self._unapplied if name in sys.modules]:
            settings.write(name, pickle.loads(self._unapplied.pop(name)))

    def _set_zone(self) -> None:
        zones.adopt(self._caller.zone, self._scratch)
