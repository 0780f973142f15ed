"""Compressed files, known by their suffix."""

import bz2
import gzip
import lzma
import os
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from zmr.data.zstd import zstd
from zmr.errors import InputError
from zmr.inputs.decoding import Read
from zmr.inputs.pieces import Piece, Window
from zmr.protocol import limits


class _Streams:
    """One stream after another. Python's own readers stop without a word at a damaged later one."""

    def __init__(self, window: Window, new: Callable[[], Any]) -> None:
        self._window = window
        self._new = new
        self._stream = new()

    def read(self, size: int) -> bytes:
        parts = list[bytes]()
        while size:
            data = b""
            if self._stream.eof:
                data = self._stream.unused_data
                while not (data := data.lstrip(b"\0")):  # padding
                    if not (data := self._window.read(limits.BLOCK)):
                        return b"".join(parts)
                self._stream = self._new()
            elif self._stream.needs_input and not (data := self._window.read(limits.BLOCK)):
                raise EOFError("it ends in the middle")
            parts.append(self._stream.decompress(data, size))
            size -= len(parts[-1])
        return b"".join(parts)


def _open_zstd(window: Any) -> Any:
    """With the largest window, so that what `zstd --long` wrote can be read."""
    window_log = zstd.DecompressionParameter.window_log_max
    return zstd.open(window, options={window_log: window_log.bounds()[1]})


_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    b".gz": gzip.open,
    b".bz2": partial(_Streams, new=bz2.BZ2Decompressor),
    b".xz": partial(_Streams, new=lzma.LZMADecompressor),
    b".zst": _open_zstd,
    b".zstd": _open_zstd,
}


def _opener(piece: Piece) -> Callable[[Any], Any] | None:
    return _OPENERS.get(os.path.splitext(piece.name)[1].lower())


def compressed(piece: Piece) -> bool:
    return _opener(piece) is not None


def refuse_bundle(piece: Piece) -> None:
    name = piece.name.lower()
    if name.endswith((b".zip", b".tar", b".tgz")) or name.rpartition(b".")[0].endswith(b".tar"):
        raise InputError(f"{piece.label} is a bundle of files; unpack it, and read the folder")


def contents(piece: Piece, window: Window) -> Read:
    if (opener := _opener(piece)) is None:
        return window.read
    stream = opener(window)

    def read(size: int) -> bytes:
        try:
            if not piece.size:
                raise EOFError("it is empty")
            data: bytes = stream.read(size)
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            raise InputError(f"{piece.label} is cut short or damaged: {error}") from None
        return data

    return read
