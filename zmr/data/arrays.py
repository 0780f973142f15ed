"""numpy's arrays and scalars, in a form that every version of numpy loads and that runs no code.

numpy's own pickles call constructors that take any bytes for pointers.
"""

from typing import Any

from zmr import stable


def reduction(value: Any) -> Any:
    """As `reducer_override` wants it."""
    import numpy as np

    kind = type(value)
    if (reduced := plain_reduction(value)) is not NotImplemented:
        return reduced
    if kind is np.ndarray and value.dtype.kind == "O":
        return objects, (value.shape, value.ravel().tolist())
    if kind is np.ndarray and value.dtype.kind == "T":
        options = {"coerce": value.dtype.coerce}
        if hasattr(value.dtype, "na_object"):
            options["na_object"] = value.dtype.na_object
        return strings, (value.astype(object), options)
    if kind is np.ndarray and value.dtype.names:
        return structured, (
            value.shape,
            _layout(value.dtype),
            [value[n] for n in value.dtype.names],
        )
    if kind in (np.record, np.void):
        return record, (_as_plain_array(value), kind is np.record)
    if kind in (np.recarray, np.matrix):
        return viewed, (_as_plain_array(value), kind.__name__)
    if kind is np.ma.MaskedArray:
        mask = None if value.mask is np.ma.nomask else value.mask
        return masked, (value.data, mask, value.fill_value, bool(value.hardmask))
    return (masked_constant, ()) if value is np.ma.masked else NotImplemented


def plain_reduction(value: Any) -> Any:
    """For an array or a scalar that is nothing but its bytes."""
    kind = type(value)
    if kind.__module__ != "numpy":
        return NotImplemented
    import numpy as np

    is_scalar = isinstance(value, np.generic) and kind is not np.record
    if not (kind is np.ndarray or is_scalar) or value.dtype.hasobject or value.dtype.kind == "T":
        return NotImplemented
    if is_scalar:
        return scalar, (_layout(value.dtype), value.tobytes())
    order = "F" if value.flags.fnc else "C"
    return array, (_layout(value.dtype), value.shape, value.tobytes(order), order)


def _layout(dtype: Any) -> Any:
    import numpy as np

    return np.lib.format.dtype_to_descr(dtype) if dtype.names else dtype.str


def _as_plain_array(value: Any) -> Any:
    import numpy as np

    plain = np.asarray(value)
    return plain.view((np.void, plain.dtype)) if plain.dtype.names else plain


@stable.name("numpy_array", safe=True)
def array(layout: Any, shape: tuple[int, ...], data: bytes, order: Any = "C") -> Any:
    import numpy as np

    if (dtype := np.lib.format.descr_to_dtype(layout)).hasobject:
        raise ValueError("an array of objects can't be made from bytes")
    return np.ndarray(shape, dtype, bytearray(memoryview(data)), order=order)


@stable.name("numpy_scalar", safe=True)
def scalar(layout: Any, data: bytes) -> Any:
    return array(layout, (), data)[()]


@stable.name("numpy_objects", safe=True)
def objects(shape: tuple[int, ...], items: list[Any]) -> Any:
    import numpy as np

    return np.fromiter(items, object, len(items)).reshape(shape)


@stable.name("numpy_strings", safe=True)
def strings(items: Any, options: dict[str, Any]) -> Any:
    import numpy as np

    return np.asarray(items).astype(np.dtypes.StringDType(**options))


@stable.name("numpy_structured", safe=True)
def structured(shape: tuple[int, ...], layout: Any, fields: list[Any]) -> Any:
    import numpy as np

    rows: Any = np.zeros(shape, np.lib.format.descr_to_dtype(layout))
    for name, field in zip(rows.dtype.names, fields, strict=True):
        rows[name] = field
    return rows


@stable.name("numpy_record", safe=True)
def record(row: Any, by_attribute: bool) -> Any:
    return (viewed(row, "recarray") if by_attribute else row)[()]


@stable.name("numpy_viewed", safe=True)
def viewed(plain: Any, kind: str) -> Any:
    import numpy as np

    return np.asarray(plain).view({"recarray": np.recarray, "matrix": np.matrix}[kind])


@stable.name("numpy_masked", safe=True)
def masked(data: Any, mask: Any, fill: Any, hard: bool) -> Any:
    import numpy as np

    return np.ma.MaskedArray(
        data, np.ma.nomask if mask is None else mask, fill_value=fill, hard_mask=hard
    )


@stable.name("numpy_masked_constant", safe=True)
def masked_constant() -> Any:
    import numpy as np

    return np.ma.masked
