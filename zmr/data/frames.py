"""pandas's frames, indexes, arrays and scalars, taken apart into numpy's and Arrow's.

pandas's own pickles name its internals, some of which call whatever they are given.
"""

from datetime import tzinfo
from typing import Any

from zmr import stable


def reduction(value: Any) -> Any:
    """As `reducer_override` wants it."""
    import pandas as pd

    if type(value) is pd.DataFrame:
        columns = [_values(column) for _, column in value.items()]
        return frame, (columns, value.index, value.columns, value.attrs)
    if type(value) is pd.Series:
        return series, (_values(value), value.index, value.name, value.attrs)
    if isinstance(value, pd.MultiIndex):
        return multi_index, (list(value.levels), list(value.codes), list(value.names))
    if isinstance(value, pd.RangeIndex):
        return range_index, (range(value.start, value.stop, value.step), value.name)
    if isinstance(value, pd.Index):
        step = None if isinstance(value, pd.PeriodIndex) else getattr(value, "freq", None)
        return index, (_values(value), value.name, step)
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return _array_reduction(value)
    return _scalar_reduction(value)


def _values(column: Any) -> Any:
    import numpy as np

    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _array_reduction(array: Any) -> Any:
    import pandas as pd

    dtype = array.dtype
    if isinstance(array, pd.Categorical):
        return categorical, (array.codes, array.categories, array.ordered)
    if isinstance(array, pd.arrays.DatetimeArray):
        return times, (array.to_numpy(f"datetime64[{array.unit}]"), array.tz)
    if isinstance(array, pd.arrays.PeriodArray):
        return periods, (array.asi8, array.freq)
    if isinstance(array, pd.arrays.IntervalArray):
        return intervals, (array.left, array.right, array.closed)
    if isinstance(array, pd.arrays.SparseArray):
        return sparse, (array.to_dense(), array.fill_value, array.kind)
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        return masked, (array.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)), array.isna())
    if isinstance(dtype, pd.StringDtype):
        # By name, so that the machine which loads it keeps the text in a way that it has.
        return extension, (array.to_numpy(object, na_value=None), dtype.name)
    if isinstance(dtype, pd.ArrowDtype):
        return extension, (array.__arrow_array__(), None)
    if isinstance(array, pd.arrays.TimedeltaArray | pd.arrays.NumpyExtensionArray):
        return extension, (array.to_numpy(), str(dtype))
    return NotImplemented


def _scalar_reduction(value: Any) -> Any:
    import pandas as pd

    if value is pd.NaT or value is pd.NA:
        return constant, (value is pd.NaT,)
    if type(value) is pd.Timestamp:
        return timestamp, (value.to_datetime64(), value.tz)
    if type(value) is pd.Timedelta:
        return timedelta, (value.to_timedelta64(),)
    if type(value) is pd.Period:
        return period, (value.ordinal, value.freq)
    if type(value) is pd.Interval:
        return interval, (value.left, value.right, value.closed)
    if isinstance(value, pd.offsets.BaseOffset):
        options = {name: each for name, each in value.kwds.items() if name != "calendar"}
        return offset, (type(value).__name__, value.n, value.normalize, options)
    return NotImplemented


def _pandas() -> Any:
    import pandas

    return pandas


@stable.name("pandas_frame", safe=True)
def frame(columns: list[Any], rows: Any, names: Any, attrs: dict[Any, Any]) -> Any:
    made = _pandas().DataFrame(
        {n: series(each, rows=None, name=None, attrs={}) for n, each in enumerate(columns)}
    )
    made = made if columns else _pandas().DataFrame(index=rows)
    made.index = rows
    made.columns = names
    made.attrs = attrs
    return made


@stable.name("pandas_series", safe=True)
def series(values: Any, rows: Any, name: Any, attrs: dict[Any, Any]) -> Any:
    # With the type given, pandas doesn't look for a better one for a column of objects.
    made = _pandas().Series(values, index=rows, name=name, dtype=values.dtype)
    made.attrs = attrs
    return made


@stable.name("pandas_index", safe=True)
def index(values: Any, name: Any, step: Any) -> Any:
    made = _pandas().Index(values, name=name, dtype=values.dtype, tupleize_cols=False)
    return made if step is None else type(made)(made, freq=step)


@stable.name("pandas_range_index", safe=True)
def range_index(numbers: range, name: Any) -> Any:
    return _pandas().RangeIndex(numbers, name=name)


@stable.name("pandas_multi_index", safe=True)
def multi_index(levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
    return _pandas().MultiIndex(levels=levels, codes=codes, names=names)


@stable.name("pandas_categorical", safe=True)
def categorical(codes: Any, categories: Any, ordered: bool) -> Any:
    return _pandas().Categorical.from_codes(codes, categories, ordered)


@stable.name("pandas_times", safe=True)
def times(utc: Any, zone: tzinfo | None) -> Any:
    return _in_zone(_pandas().DatetimeIndex(utc), zone).array


@stable.name("pandas_periods", safe=True)
def periods(ordinals: Any, step: Any) -> Any:
    return _pandas().arrays.PeriodArray(ordinals, dtype=_pandas().PeriodDtype(step))


@stable.name("pandas_intervals", safe=True)
def intervals(left: Any, right: Any, closed: str) -> Any:
    return _pandas().arrays.IntervalArray.from_arrays(left, right, closed)


@stable.name("pandas_sparse", safe=True)
def sparse(values: Any, fill: Any, kind: str) -> Any:
    return _pandas().arrays.SparseArray(values, fill_value=fill, kind=kind)


@stable.name("pandas_masked", safe=True)
def masked(values: Any, missing: Any) -> Any:
    arrays = _pandas().arrays
    kind = {"b": arrays.BooleanArray, "f": arrays.FloatingArray}.get(values.dtype.kind)
    return (kind or arrays.IntegerArray)(values, missing)


@stable.name("pandas_extension", safe=True)
def extension(values: Any, dtype: str | None) -> Any:
    if dtype is None:
        return _pandas().arrays.ArrowExtensionArray(values)
    return _pandas().array(values, dtype=dtype)


@stable.name("pandas_constant", safe=True)
def constant(of_time: bool) -> Any:
    return _pandas().NaT if of_time else _pandas().NA


@stable.name("pandas_timestamp", safe=True)
def timestamp(utc: Any, zone: tzinfo | None) -> Any:
    return _in_zone(_pandas().Timestamp(utc), zone)


@stable.name("pandas_timedelta", safe=True)
def timedelta(length: Any) -> Any:
    return _pandas().Timedelta(length)


@stable.name("pandas_period", safe=True)
def period(ordinal: int, step: Any) -> Any:
    return _pandas().Period(ordinal=ordinal, freq=step)


@stable.name("pandas_interval", safe=True)
def interval(left: Any, right: Any, closed: str) -> Any:
    return _pandas().Interval(left, right, closed)


@stable.name("pandas_offset", safe=True)
def offset(name: str, count: int, normalize: bool, options: dict[str, Any]) -> Any:
    kind = getattr(_pandas().offsets, name)
    if not (isinstance(kind, type) and issubclass(kind, _pandas().offsets.BaseOffset)):
        raise ValueError("that is not one of pandas's offsets")
    return kind(count, normalize, **options)


def _in_zone(utc: Any, zone: tzinfo | None) -> Any:
    if zone is None:
        return utc
    if not isinstance(zone, tzinfo):  # pandas would take a text for the path of a file.
        raise ValueError("that is not a time zone")
    return utc.tz_localize("UTC").tz_convert(zone)
