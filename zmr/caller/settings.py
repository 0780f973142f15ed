"""The interpreter's settings that change what pure code computes or shows.

Each is listed under the module that it belongs to, with a way to read it and a way to set it.
"""

import decimal
import locale
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

_LOCALE = ("LC_COLLATE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME")


class Setting(NamedTuple):
    read: Callable[[Any], Any]  # Both are given the module.
    write: Callable[[Any, Any], None]


class _CategoryName(type):
    """Matches a category of warning by name, so that a filter imports nothing."""

    def __subclasscheck__(cls, category: type) -> bool:
        return _name(cls) in map(_name, category.__mro__)


def _name(category: type) -> tuple[str, str]:
    return category.__module__, category.__name__


def _read_filters(_: Any) -> list[Any]:
    return [
        (action, text, _name(category), *place)
        for action, text, categories, *place in warnings.filters
        for category in (categories if isinstance(categories, tuple) else [categories])
    ]


def _write_filters(_: Any, filters: list[Any]) -> None:
    if filters == _read_filters(warnings):
        return
    warnings.resetwarnings()
    for action, text, (module, name), *place in filters:
        category = vars(sys.modules["builtins"]).get(name) if module == "builtins" else None
        category = category or _CategoryName(name, (Warning,), {"__module__": module})
        warnings.filters.append((action, text, category, *place))  # type: ignore[attr-defined]


def _read_contexts(_: Any) -> tuple[decimal.Context, decimal.Context]:
    return decimal.getcontext().copy(), decimal.DefaultContext.copy()


def _write_contexts(_: Any, contexts: tuple[decimal.Context, decimal.Context]) -> None:
    own, for_new_threads = contexts
    for name in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps"):
        setattr(decimal.getcontext(), name, getattr(own, name))
        setattr(decimal.DefaultContext, name, getattr(for_new_threads, name))


def _read_locale(_: Any) -> dict[str, str]:
    return {category: locale.setlocale(getattr(locale, category)) for category in _LOCALE}


def _write_locale(_: Any, names: dict[str, str]) -> None:
    for category, name in names.items():
        try:
            locale.setlocale(getattr(locale, category), name)
        except locale.Error:
            raise locale.Error(
                f"the caller has set the locale {name}, which this machine lacks; "
                f'install it here, or call locale.setlocale(locale.{category}, "C") before the job'
            ) from None


def _write_limits(_: Any, limits: tuple[int, int]) -> None:
    sys.setrecursionlimit(limits[0])
    sys.set_int_max_str_digits(limits[1])


def _read_numpy(numpy: Any) -> tuple[Any, ...]:
    return numpy.geterr(), numpy.geterrcall(), numpy.get_printoptions()


def _write_numpy(numpy: Any, state: tuple[Any, ...]) -> None:
    errors, handler, printing = state
    numpy.seterr(**errors)
    numpy.seterrcall(handler)
    own = numpy.get_printoptions()
    changed = {name: value for name, value in printing.items() if own.get(name, value) != value}
    if changed:
        numpy.set_printoptions(**changed)


def _options(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _options(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _read_pandas(pandas: Any) -> dict[str, Any]:
    return dict(_options(vars(pandas.options).get("d", {})))


def _write_pandas(pandas: Any, options: dict[str, Any]) -> None:
    own = _read_pandas(pandas)
    for name in (name for name, value in options.items() if own.get(name, value) != value):
        # Another version may refuse a value, or warn that the option is going away.
        with suppress(ValueError, ImportError), warnings.catch_warnings(action="ignore"):
            pandas.set_option(name, options[name])


def _write_sklearn(sklearn: Any, config: dict[str, Any]) -> None:
    sklearn.set_config(**{name: config[name] for name in config.keys() & sklearn.get_config()})


def _read_csv(csv: Any) -> dict[str, Any]:
    parts = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace"
    dialects = {name: csv.get_dialect(name) for name in csv.list_dialects()}
    found = {name: {p: getattr(each, p) for p in parts.split()} for name, each in dialects.items()}
    return found | {"": csv.field_size_limit()}


def _write_csv(csv: Any, dialects: dict[str, Any]) -> None:
    csv.field_size_limit(max(dialects.pop("", 0), csv.field_size_limit()))
    for name, parts in dialects.items():
        csv.register_dialect(name, **parts)


SETTINGS = {
    "calendar": Setting(
        read=lambda calendar: calendar.firstweekday(),
        write=lambda calendar, day: calendar.setfirstweekday(day),
    ),
    "csv": Setting(_read_csv, _write_csv),
    "decimal": Setting(_read_contexts, _write_contexts),
    "locale": Setting(_read_locale, _write_locale),
    "numpy": Setting(_read_numpy, _write_numpy),
    "pandas": Setting(_read_pandas, _write_pandas),
    "sklearn": Setting(lambda sklearn: sklearn.get_config(), _write_sklearn),
    "sys": Setting(
        lambda _: (sys.getrecursionlimit(), sys.get_int_max_str_digits()), _write_limits
    ),
    "warnings": Setting(_read_filters, _write_filters),
}


def read() -> dict[str, Any]:
    """Those of the modules that this process has imported."""
    specs = {name: sys.modules[name].__spec__ for name in SETTINGS if name in sys.modules}
    ready = (name for name, spec in specs.items() if not getattr(spec, "_initializing", False))
    return {name: SETTINGS[name].read(sys.modules[name]) for name in ready}


def write(name: str, value: Any) -> None:
    SETTINGS[name].write(sys.modules[name], value)
