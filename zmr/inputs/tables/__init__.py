"""Read CSV and Parquet files as Polars tables.

reader    `zmr.tables`
blocks    has Polars parse the regular blocks of a CSV file; the rest is `zmr.csv`'s work
shapes    checks that a block's lines all have the same number of cells
parquet   cuts and reads Parquet files
"""

from importlib import import_module
from importlib.util import find_spec

from zmr.protocol.libraries import will_do_for_tables

_FIX = "pip install 'zmr[tables]'"

for _name in ("numpy", "polars"):
    if not find_spec(_name):
        raise ModuleNotFoundError(f"zmr.tables needs Polars and numpy: {_FIX}")
    if not will_do_for_tables(_name, _version := import_module(_name).__version__):
        raise ImportError(f"{_name} {_version} is too old for zmr.tables: {_FIX}")
