"""Compressed files, known by their suffix.

Python's own readers won't do. They stop without a word at a damaged later stream, and they take
the NULs that a power cut leaves at a file's end for data, and make up text from them.
"""

import bz2
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from zmr.errors import InputError
from zmr.inputs.pieces import Piece, PieceReader
from zmr.protocol import limits
from zmr.store.zstd import zstd

_FAULTS = (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_LONGEST_SIGNATURE = 10  # bytes


class _Gunzip:
    """zlib's decompressor, with the interface that the others share."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=zlib.MAX_WBITS + 16)  # The 16 asks for gzip.
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.needs_input = len(output) < max_length
        self.eof = self._zlib.eof
        self.unused_data = self._zlib.unused_data
        return output


def _unzstd() -> Any:
    """With the largest window, so that what `zstd --long` wrote can be read."""
    window_log = zstd.DecompressionParameter.window_log_max
    return zstd.ZstdDecompressor(options={window_log: window_log.bounds()[1]})


class _Format(NamedTuple):
    decompressor: Callable[[], Any]
    signature: bytes  # a pattern for the first bytes of a stream


_ZSTD = _Format(_unzstd, rb"\x28\xb5\x2f\xfd")
_FORMATS = {
    b".gz": _Format(_Gunzip, rb"(?s)\x1f\x8b\x08[\x00-\x1f]....[\x00\x02\x04][\x00-\x0d\xff]"),
    b".bz2": _Format(bz2.BZ2Decompressor, rb"BZh[1-9]1AY&SY"),
    b".xz": _Format(lzma.LZMADecompressor, rb"\xfd7zXZ\x00"),
    b".zst": _ZSTD,
    b".zstd": _ZSTD,
}


def _suffix(piece: Piece) -> bytes:
    return os.path.splitext(piece.name)[1].lower()


def compressed(piece: Piece) -> bool:
    return _suffix(piece) in _FORMATS


def refuse_bundle(piece: Piece) -> None:
    name = piece.name.lower()
    if name.endswith((b".zip", b".tar", b".tgz")) or name.rpartition(b".")[0].endswith(b".tar"):
        raise InputError(f"{piece.label} is a bundle of files; unpack it, and read the folder")


class Archive:
    """The contents of a compressed file, as far as they were written."""

    def __init__(self, piece: Piece, raw: PieceReader) -> None:
        self.ended_early = False  # This is known once `read` has given all that there is.
        self._label = piece.label
        self._format = _FORMATS[_suffix(piece)]
        self._raw = raw
        self._last_nuls = 0
        self._signatures = 0
        self._outputs = self._decompress()
        self._unread = bytearray()

    def read(self, size: int) -> bytes:
        try:
            while len(self._unread) < size and (output := next(self._outputs, None)) is not None:
                self._unread += output
        except _FAULTS as error:
            raise InputError(f"{self._label} is damaged: {error}") from None
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def _decompress(self) -> Iterator[bytes]:
        stream: Any = None
        begun = 0
        for data in self._inputs():
            while data or (stream and not stream.needs_input):
                if stream is None:
                    if not (data := data.lstrip(b"\0")):  # NULs may pad the space between streams.
                        break
                    stream = self._format.decompressor()
                    begun += 1
                yield stream.decompress(data, limits.BLOCK)
                data = b""
                if stream.eof:
                    data = stream.unused_data
                    stream = None
        self.ended_early = not begun
        if stream:
            yield self._finish(stream)
        if self.ended_early and self._signatures > begun:
            # The new stream's bytes were taken for more of the old one, so the output is wrong.
            raise InputError(f"{self._label} is damaged: it was cut, and then appended to")

    def _finish(self, stream: Any) -> bytes:
        """The NULs at the end of the file count only if they complete its last stream."""
        try:
            nuls = bytes(min(self._last_nuls, limits.BLOCK))
            output: bytes = stream.decompress(nuls, limits.BLOCK)
        except _FAULTS:
            output = b""
            self.ended_early = True
        else:
            self.ended_early = not stream.eof
        return b"" if self.ended_early else output

    def _inputs(self) -> Iterator[bytes]:
        """The file's bytes, but for the NULs at its end."""
        signature = re.compile(self._format.signature)
        seam = b""
        while data := self._raw.read(limits.READ):
            self._signatures += len(signature.findall(seam + data)) - len(signature.findall(seam))
            seam = data[-_LONGEST_SIGNATURE:]
            if filled := data.rstrip(b"\0"):
                for done in range(0, self._last_nuls, limits.READ):
                    yield bytes(min(limits.READ, self._last_nuls - done))
                self._last_nuls = 0
                yield filled
            self._last_nuls += len(data) - len(filled)
