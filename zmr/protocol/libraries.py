"""The libraries that a worker may import once, and then fork each job's processes with.

The list is closed, for that import runs outside the sandbox and is shared. Each of these reads
nothing of the owner's as it is imported, works after a fork, and seeds no generator but numpy's,
which each process seeds again. No job has run in the process that holds them.
"""

import re

_PARTS = {
    "numpy": "fft linalg ma polynomial random",
    "pandas": "",
    "polars": "",
    "pyarrow": "compute csv parquet",
    "scipy": "cluster fft integrate interpolate linalg ndimage optimize signal sparse spatial "
    "special stats",
    "sklearn": "cluster decomposition ensemble feature_extraction linear_model metrics mixture "
    "model_selection naive_bayes neighbors neural_network pipeline preprocessing svm tree",
}
PRELOADED = frozenset(
    [*_PARTS, *(f"{top}.{part}" for top, parts in _PARTS.items() for part in parts.split())]
)

# How the names begin of the environment variables that they read as they are imported.
SETTINGS = (
    *("ARROW_", "BLIS_", "GOTO_", "JOBLIB_", "LOKY_", "MKL_", "NPY_", "NUMEXPR_", "NUMPY_"),
    *("OMP_", "OPENBLAS_", "PANDAS_", "POLARS_", "SCIPY_", "SKLEARN_", "VECLIB_"),
)
ONE_THREAD = {"POLARS_MAX_THREADS": "1"}  # A slot is one core.

_OLDEST_FOR_TABLES = {"numpy": (2,), "polars": (2, 2)}  # as the extra in setup.cfg has them


def will_do_for_tables(library: str, version: str) -> bool:
    return tuple(map(int, re.findall(r"\d+", version))) >= _OLDEST_FOR_TABLES.get(library, ())
