"""Carry a task's log records to the caller's handlers, and the caller's levels to the task."""

import logging
import warnings
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import msgspec

from zmr.text import one_line, printable

_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_LONGEST = 20_000  # characters of a message or a traceback
_forwarders: list[logging.Handler] = []  # so that `basicConfig(force=True)` can be undone


class Levels(NamedTuple):
    loggers: dict[str, int]  # every one that the caller has, with the root as ""
    disabled: int  # as `logging.disable` set it
    warnings_are_logged: bool


class _Record(msgspec.Struct, array_like=True):
    """Plain values, since they come from another machine."""

    name: str
    level: int
    message: str
    path: str
    line: int
    function: str
    created: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    traceback: str
    extra: dict[str, Any]


def levels() -> Levels:
    return Levels(
        loggers={name: logger.level for name, logger in _loggers().items()},
        disabled=logging.root.manager.disable,
        warnings_are_logged=warnings.showwarning.__module__ == "logging",
    )


def adopt(caller: Levels) -> None:
    """Handlers that the task's imports have added go, since the caller has the same ones."""
    own = _loggers()
    for name, level in caller.loggers.items():
        if logger := own.get(name) or (level and logging.getLogger(name)):
            logger.handlers = [] if name else list(_forwarders)
            logger.filters = []
            logger.propagate = True
            logger.disabled = False
            if logger.level != level:
                logger.setLevel(level)
    logging.disable(caller.disabled)
    logging.captureWarnings(caller.warnings_are_logged)


def _loggers() -> dict[str, logging.Logger]:
    known = logging.root.manager.loggerDict.copy()
    return {"": logging.root} | {
        n: each for n, each in known.items() if isinstance(each, logging.Logger)
    }


class Forwarder(logging.Handler):
    """A task's one handler."""

    def __init__(self, send: Callable[[str], None]) -> None:
        super().__init__()
        self._send = send
        _forwarders.append(self)
        logging.root.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._send(_encode(record))
        except Exception:
            self.handleError(record)


def _encode(record: logging.LogRecord) -> str:
    traces = []
    if record.exc_info:
        traces.append(logging.Formatter().formatException(record.exc_info))
    if record.stack_info:
        traces.append(record.stack_info)
    extra = {name: _plain(value) for name, value in vars(record).items() if name not in _STANDARD}
    sent = _Record(
        name=one_line(record.name),
        level=record.levelno,
        message=printable(record.getMessage(), _LONGEST),
        path=one_line(record.pathname),
        line=record.lineno,
        function=one_line(record.funcName or ""),
        created=record.created,
        traceback=printable("\n".join(traces), _LONGEST),
        extra=extra,
    )
    return msgspec.json.encode(sent).decode()


def _plain(value: object) -> object:
    if value is None or type(value) in (bool, int, float):
        return value
    return printable(str(value), 1000)


def handle(text: str, worker: str) -> None:
    """In the caller: treat a task's record as one that was logged here."""
    try:
        sent = msgspec.json.decode(text, type=_Record)
    except msgspec.DecodeError:
        return
    record = logging.LogRecord(
        name=one_line(sent.name),
        level=sent.level,
        pathname=one_line(sent.path),
        lineno=sent.line,
        msg=printable(sent.message),
        args=(),
        exc_info=None,
        func=one_line(sent.function),
    )
    record.created = sent.created
    record.msecs = int(sent.created % 1 * 1000)
    record.exc_text = printable(sent.traceback) or None
    for name, value in ({"worker": worker} | sent.extra).items():
        if name not in _STANDARD and not hasattr(record, name):
            setattr(record, name, _plain(value))
    logging.getLogger(record.name).handle(record)
