"""Progress bars, on a terminal or in a notebook."""

import html
import shutil
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from zmr.protocol.messages import TaskCount
from zmr.text import one_line

_SHORT = 1.0  # seconds: a job that ends sooner shows nothing
_WIDTH = 32  # of all the bars together


class Standing(NamedTuple):
    counts: dict[str, TaskCount]  # by the name of each bar
    waiting: str
    growing: str = ""  # the name of one whose total isn't known yet

    def bars(self) -> list[tuple[str, float, str]]:
        return [
            (name, done / (total or 1), f"{done}/{total}{'+' if name == self.growing else ''}")
            for name, (done, total) in self.counts.items()
        ]

    def line(self) -> str:
        if self.waiting:
            counts = "  ".join(f"{name} {count}" for name, _, count in self.bars())
            return f"{counts}  waiting for {one_line(self.waiting)}"
        width = _WIDTH // max(len(self.counts), 1)
        return "  ".join(
            f"{name} [{'#' * round(part * width):.<{width}}] {count}"
            for name, part, count in self.bars()
        )

    def markup(self) -> str:
        bars = [
            f'{name} <progress value="{part:.3f}"></progress> {n}' for name, part, n in self.bars()
        ]
        if self.waiting:
            bars.append(f"waiting for {html.escape(self.waiting)}")
        return " &emsp; ".join(bars)


def _notebook() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.display if ipython and hasattr(ipython.get_ipython(), "kernel") else None


class Bars:
    """Drawn by the thread that began the job, while it waits."""

    def __init__(self, wanted: bool | None) -> None:
        self._display = _notebook()
        terminal = all(stream and stream.isatty() for stream in (sys.stdout, sys.stderr))
        self._wanted = bool(self._display or terminal) if wanted is None else wanted
        self._due = time.monotonic() + _SHORT
        self._thread = threading.current_thread()
        self._shown = False
        self._handle: Any = None

    def draw(self, standing: Callable[[], Standing]) -> None:
        mine = threading.current_thread() is self._thread
        if self._wanted and mine and (now := time.monotonic()) >= self._due:
            self._due = now + 0.2
            self._shown = True
            self._put(standing().line(), standing().markup())

    def clear(self) -> None:
        if self._shown:
            self._shown = False
            self._put("", "")

    def _put(self, line: str, markup: str) -> None:
        if self._display:
            self._handle = self._handle or self._display.display(
                self._display.HTML(""), display_id=True
            )
            self._handle.update({"text/plain": line, "text/html": markup}, raw=True)
        else:
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{line[:width]}\x1b[K", end="", file=sys.stderr, flush=True)
