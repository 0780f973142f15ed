"""Logging: silent until a daemon turns it on, and never touching anyone's global set-up."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress

from msgspec import json

from zmr.text import one_line

_sink: Callable[[str, str, dict[str, object]], object] | None = None


def start() -> None:
    """Log to standard error: readable lines on a terminal, JSON elsewhere."""
    import structlog  # a tenth of a second that a library user's program never pays

    global _sink
    terminal = sys.stderr.isatty()
    logger = structlog.wrap_logger(
        structlog.PrintLogger(sys.stderr),
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal),
            structlog.dev.ConsoleRenderer() if terminal else structlog.processors.JSONRenderer(),
        ],
    ).bind()

    def to_standard_error(level: str, event: str, facts: dict[str, object]) -> None:
        getattr(logger, level)(event, **facts)

    _sink = to_standard_error


def start_for_parent() -> None:
    """Log to standard output, for the parent to `pass_on`. That saves structlog's 9 MB here."""
    global _sink

    def to_parent(*line: object) -> None:
        os.write(sys.stdout.fileno(), json.encode(line) + b"\n")

    _sink = to_parent


def pass_on(line: bytes) -> None:
    level, event, facts = json.decode(line)
    write(level, event, **facts)


def write(level: str, event: str, /, **facts: object) -> None:
    if _sink:
        clean = {name: one_line(f) if isinstance(f, str) else f for name, f in facts.items()}
        with suppress(OSError):  # a full disk or a closed pipe costs the line, not the daemon
            _sink(level, event, clean)
