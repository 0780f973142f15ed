"""Where things are in a job's folder on a worker. Only the worker writes beside `scratch`."""

from pathlib import Path

# These two are within `scratch`.
MODULES = "modules"
FILES = "files"


def blobs(folder: Path) -> Path:
    """As `BlobStore.folder` has it."""
    return folder / "blobs"


def scratch(folder: Path) -> Path:
    return folder / "scratch"


def output(folder: Path, attempt: int) -> Path:
    return folder / f"scratch/output-{attempt}"
