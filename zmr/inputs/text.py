"""Read text files, by the line or whole."""

import os
import re
from collections.abc import Callable, Iterator
from typing import IO

from msgspec.structs import replace

from zmr.errors import InputError
from zmr.inputs import archives, decoding
from zmr.inputs.chunks import Bad, Chunk, Reading, sift
from zmr.inputs.decoding import UNDECODED
from zmr.inputs.files import FileInput, Opened
from zmr.inputs.paths import Paths
from zmr.inputs.pieces import Piece
from zmr.protocol import limits
from zmr.protocol.work import Skipped

LINE_END = r"(?:\r\n|\n|\r(?!\Z))"  # a last CR may yet be half of a CRLF


def lines(paths: Paths, encoding: str = "utf-8") -> FileInput:
    """Each line of the files, without its line end. A two-parameter map also gets the file's name.

    `paths` is a file, a folder, a glob, a `fleet://` path or a list of them.
    """
    return Lines(paths, encoding)


def files(paths: Paths, encoding: str | None = "utf-8") -> FileInput:
    """The whole text of each file, or its bytes with `encoding=None`."""
    return Files(paths, encoding)


def whole_lines(text: str) -> int:
    end = text.rfind("\n") + 1
    return max(end, text.rfind("\r", end, -1) + 1)


def cuts(
    file: IO[bytes],
    piece: Piece,
    size: int,
    whole: Callable[[str], int],
    record: re.Pattern[str],
    leap: Callable[[int], int],
) -> Iterator[Piece]:
    """`leap` gives the offset from which to look for the last record's end before a limit."""

    def peek(at: int, count: int) -> str:
        return os.pread(file.fileno(), min(count, piece.stop - at), at).decode("latin-1")

    start = piece.start
    while (limit := start + size) < piece.stop:
        stop, at = start, max(start, leap(limit))
        while step := whole(peek(at, min(limit - at, limits.BLOCK))):
            stop = at = at + step
        count = 256
        while stop == start and count < 16 * limits.MAX_RECORD:
            if match := record.match(peek(at, min(count, 4 * limits.MAX_RECORD))):
                stop = at + match.end()
            count *= 4
        if not start < stop < piece.stop:
            break
        yield replace(piece, start=start, stop=stop)
        start = stop
    yield replace(piece, start=start)


class Lines(FileInput):
    def __init__(self, paths: Paths, encoding: str) -> None:
        super().__init__(paths)
        self.encoding = decoding.codec_name(encoding)

    def can_cut(self, piece: Piece) -> bool:
        return decoding.can_split(self.encoding) and not archives.compressed(piece)

    def cut(self, piece: Piece, file: IO[bytes], size: int) -> Iterator[Piece]:
        line = re.compile(rf"[^\r\n]*+{LINE_END}")
        return cuts(file, piece, size, whole_lines, line, lambda limit: limit - 64 * limits.KB)

    def read(self, source: Opened) -> Reading:
        def where() -> str:
            return source.where(line)

        archives.refuse_bundle(source.piece)
        line = 0
        for text in decoding.texts(
            source.read,
            self.encoding,
            whole_lines,
            where,
            block=source.block,
            top=not source.piece.start,
        ):
            if "\r" in text:
                text = text.replace("\r\n", "\n").replace("\r", "\n")
            found = text.split("\n")
            if not found[-1]:
                found.pop()
            first, line = line, line + len(found)
            yield from self.parse(source.name, found, source.lines_from(first), UNDECODED in text)

    def parse(
        self, name: str, found: list[str], locate: Callable[[int], str], spoiled: bool
    ) -> Reading:
        if not spoiled:
            yield Chunk(name, found, locate)
            return
        error = decoding.undecodable(self.encoding)
        marked = (Bad(line, error) if UNDECODED in line else line for line in found)
        yield from sift(name, enumerate(marked), locate)


class Files(FileInput):
    def __init__(self, paths: Paths, encoding: str | None) -> None:
        super().__init__(paths)
        self.encoding = encoding and decoding.codec_name(encoding)

    def read(self, source: Opened) -> Reading:
        label, limit = source.piece.label, limits.MAX_FILE_RECORD
        parts, size = [], 0
        while source.piece.size <= limit >= size and (part := source.read(64 * limits.MB)):
            parts.append(part)
            size += len(part)
        if max(size, source.piece.size) > limit:
            raise InputError(f"{decoding.too_long(label, limit)}; use zmr.lines")
        data = b"".join(parts)
        del parts
        if not self.encoding:
            yield Chunk(source.name, [data], lambda _: label)
            return
        archives.refuse_bundle(source.piece)
        text = data.decode(self.encoding, "zmr").removeprefix("\ufeff")
        del data
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if (at := text.find(UNDECODED)) < 0:
            yield Chunk(source.name, [text], lambda _: label)
        else:
            error = f"{decoding.undecodable(self.encoding)}, or to None for bytes"
            yield Skipped(source.where(text.count("\n", 0, at)), "", error)
