"""Logging: silent until a daemon turns it on, and never touching anyone's global set-up."""

import sys
from contextlib import suppress
from typing import Any

from zmr.text import one_line

_logger: Any = None


def start() -> None:
    """Log to standard error: readable lines on a terminal, JSON elsewhere."""
    import structlog  # a tenth of a second that a library user's program never pays

    global _logger
    terminal = sys.stderr.isatty()
    _logger = structlog.wrap_logger(
        structlog.PrintLogger(sys.stderr),
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal),
            structlog.dev.ConsoleRenderer() if terminal else structlog.processors.JSONRenderer(),
        ],
    ).bind()


def write(level: str, event: str, /, **facts: object) -> None:
    if _logger:
        clean = {name: one_line(f) if isinstance(f, str) else f for name, f in facts.items()}
        with suppress(OSError):  # a full disk or a closed pipe costs the line, not the daemon
            getattr(_logger, level)(event, **clean)
