"""Read CSV and Parquet files as Polars tables.

reader    `zmr.tables`
blocks    has Polars parse the regular blocks of a CSV file; the rest is `zmr.csv`'s work
shapes    checks that a block's lines all have the same number of cells
parquet   cuts and reads Parquet files
"""

from importlib.util import find_spec

if not (find_spec("polars") and find_spec("numpy")):
    raise ModuleNotFoundError("zmr.tables needs Polars and numpy: pip install 'zmr[tables]'")
