"""Start a fresh interpreter on one of zmr's modules, finding its imports as this one does."""

import os
import sys
from collections.abc import Sequence

from zmr.version import PACKAGE_FOLDER

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def command(
    module: str, *arguments: object, python: str = "", first: Sequence[str] = ()
) -> list[str]:
    """With another `python`, the imports are its standard library, those in `first`, and zmr."""
    path = f"sys.path + {[*first]!r}" if python else repr(import_path())
    entry = os.path.join(PACKAGE_FOLDER, "__init__.py")
    code = (
        f"import gc, sys, importlib.util as u; sys.path[:] = {path};"
        # Imports leave no garbage, so the collector needn't look during them, or at them later.
        "gc.disable();"
        # By its file, since the folder above it may hold anything, or be out of a sandbox's reach.
        f"s = u.spec_from_file_location('zmr', {entry!r});"
        "s.loader.exec_module(sys.modules.setdefault('zmr', u.module_from_spec(s)));"
        f"import {module}; gc.freeze(); gc.enable(); {module}.main()"
    )
    return [python or sys.executable, "-ISBc" if python else "-Pc", code, *map(str, arguments)]
