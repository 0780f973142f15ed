"""All that a task takes over from its caller besides variables, and when it does."""

import builtins
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType

import cloudpickle
from msgspec import Struct

from zmr.caller import functions, logs, modules, settings, statements, unsent, zones
from zmr.caller.imports import Importer


class Interpreter(Struct, kw_only=True):
    """How the caller's is set. This is a stored format."""

    settings: dict[str, bytes]  # pickled apart, so that none is loaded before its module is
    levels: logs.Levels
    zone: zones.Zone
    versions: dict[str, str]  # of the libraries that the job's pickles name


def describe(*, remote: bool, libraries: Iterable[str] = ()) -> Interpreter:
    """This process's."""
    versions = {n: modules.namespace(sys.modules.get(n)).get("__version__") for n in libraries}
    return Interpreter(
        settings={name: _pickled(name, value) for name, value in settings.read().items()},
        levels=logs.levels(),
        zone=zones.current(remote=remote),
        versions={name: version for name, version in versions.items() if type(version) is str},
    )


def _pickled(module: str, setting: object) -> bytes:
    """These two may hold a function, such as a formatter."""
    return cloudpickle.dumps(setting) if module in ("numpy", "pandas") else pickle.dumps(setting)


class World:
    """A task process's copy of the caller's."""

    def __init__(self, caller: Interpreter, *, scratch: Path) -> None:
        self.importer = Importer(self._importing)
        self.importer.watched.update(caller.settings)
        self.around_users_import: Callable[[], AbstractContextManager[None]] = nullcontext
        self._caller = caller
        self._unapplied = dict(caller.settings)
        self._settled = False
        setattr(builtins, statements.WITHHELD, unsent.withheld)
        zones.adopt(caller.zone, scratch)

    def settle(self) -> None:
        """Call once the program is loaded, since its imports may change settings or warn."""
        if not self._settled:
            self._settled = True
            self._apply([name for name in self._unapplied if name in sys.modules])
            logs.adopt(self._caller.levels)

    def close(self) -> None:
        sys.meta_path.remove(self.importer)
        functions.modules_here.clear()

    def other_versions(self) -> str:
        """For an error: the libraries that are not the same here as in the caller."""
        notes = []
        for name, theirs in self._caller.versions.items():
            if (
                name != "zmr"
                and (ours := getattr(sys.modules.get(name), "__version__", theirs)) != theirs
            ):
                notes.append(f"The caller has {name} {theirs}, and this worker has {ours}.")
        return " ".join([*notes, "Ask for the caller's with requirements=."]) if notes else ""

    @contextmanager
    def _importing(self, module: ModuleType) -> Iterator[None]:
        is_users = module.__name__ not in self._caller.settings
        with self.around_users_import() if is_users else nullcontext():
            yield
            if is_users:
                functions.modules_here.append(module)
        if self._settled and not is_users:
            self._apply([module.__name__])

    def _apply(self, names: Iterable[str]) -> None:
        for name in self._unapplied.keys() & names:
            settings.write(name, pickle.loads(self._unapplied.pop(name)))
