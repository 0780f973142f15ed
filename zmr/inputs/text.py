"""Read text files, by the line or whole."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from msgspec.structs import replace

from zmr.errors import InputError
from zmr.inputs import archives, decoding
from zmr.inputs.chunks import Bad, Chunk, Reading, cut_by_nuls, split_at_bad_records
from zmr.inputs.decoding import BOM, LINE_END, UNDECODED
from zmr.inputs.file_format import Opened
from zmr.inputs.files import FileInput
from zmr.inputs.paths import Paths
from zmr.inputs.pieces import Piece
from zmr.protocol import limits
from zmr.protocol.model import Skipped

Numbered = Iterable[tuple[int, str | Bad]]

# What a power cut leaves. A lone NUL within a line is some program's text.
_NULS = re.compile(r"\0{2,}|\A\0")
_LOOK_BACK = 64 * limits.KB  # from where a split should end, for the last line end
_LINE_OR_NULS = re.compile(rf"{LINE_END}|\0\0(?=\0)")


def lines(paths: Paths, encoding: str = "utf-8") -> FileInput:
    """Each line of the files, without its line end. A two-parameter map also gets the file's name.

    `paths` is a file, a folder, a glob, a `fleet://` path or a list of them.
    """
    return Lines(paths, encoding)


def files(paths: Paths, encoding: str | None = "utf-8") -> FileInput:
    """The whole text of each file, or its bytes with `encoding=None`."""
    return Files(paths, encoding)


def _split(text: str) -> list[str]:
    found = text.split("\n")
    if not found[-1]:
        found.pop()
    return found


def _without_nuls(text: str) -> Numbered:
    """Number the lines of a text. Whatever a run of NULs follows within a line is a cut line."""
    if text.endswith("\0"):
        text += "\0"  # At the end of a file, even one NUL is a run.
    for number, line in enumerate(_split(text)):
        *cut, last = _NULS.split(line)
        yield from ((number, cut_by_nuls(start)) for start in cut if start.strip())
        if last or not cut:
            yield number, last


class TextInput(FileInput):
    """Files whose records are one or more lines."""

    def __init__(self, paths: Paths, encoding: str) -> None:
        super().__init__(paths)
        self.encoding = decoding.codec_name(encoding)

    def can_cut(self, piece: Piece) -> bool:
        return decoding.can_split(self.encoding) and not archives.compressed(piece)


class Lines(TextInput):
    def cut(self, piece: Piece, file: IO[bytes], size: int) -> Iterator[Piece]:
        start = 0
        while start + size < piece.stop:
            stop = _end_of_a_line(file, start=start, near=start + size, stop=piece.stop)
            if stop == piece.stop:
                break
            yield replace(piece, start=start, stop=stop)
            start = stop
        yield replace(piece, start=start)

    def read(self, source: Opened) -> Reading:
        archives.refuse_bundle(source.piece)
        line = 0
        top = not source.piece.start
        for text in decoding.texts(
            source.read,
            self.encoding,
            whole=decoding.whole_lines,
            where=lambda: source.where(line),  # noqa: B023
            block=source.block,
            top=top,
            unfinished=source.unfinished,
        ):
            text = decoding.with_plain_line_ends(text.removeprefix(BOM) if top else text)
            top = False
            found = _split(text)
            locate = source.lines_from(line)
            if "\0" in text or UNDECODED in text:
                yield from self.parse_some(source.name, _without_nuls(text), locate)
            elif found:
                yield from self.parse_all(source.name, found, locate)
            line += len(found) if text.endswith("\n") else text.count("\n")

    def parse_all(self, name: str, found: list[str], locate: Callable[[int], str]) -> Reading:
        yield Chunk(name, found, locate)

    def parse_some(self, name: str, found: Numbered, locate: Callable[[int], str]) -> Reading:
        """For lines among which some may be cut, or hold bytes that didn't decode."""

        def checked(line: str | Bad) -> str | Bad:
            if isinstance(line, str) and UNDECODED in line:
                return Bad(line, decoding.undecodable(self.encoding))
            return line

        return split_at_bad_records(
            name, ((number, checked(line)) for number, line in found), locate
        )


def _end_of_a_line(file: IO[bytes], *, start: int, near: int, stop: int) -> int:
    """The last one between `start` and `near`, or else the first one after. `stop` if none is."""

    def peek(at: int, count: int) -> str:
        return os.pread(file.fileno(), min(count, stop - at), at).decode("latin-1")

    at = max(start, near - _LOOK_BACK)
    if length := decoding.whole_lines(peek(at, near - at)):
        return at + length
    count = 256
    while count < 16 * limits.MAX_RECORD:
        if match := _LINE_OR_NULS.search(peek(at, min(count, 4 * limits.MAX_RECORD))):
            return at + match.end()
        count *= 4
    return stop


class Files(FileInput):
    def __init__(self, paths: Paths, encoding: str | None) -> None:
        super().__init__(paths)
        self.encoding = encoding and decoding.codec_name(encoding)

    def read(self, source: Opened) -> Reading:
        label = source.piece.label
        data = _read_all(source)
        if source.ended_early():
            return
        if not self.encoding:
            yield Chunk(source.name, [data], lambda _: label)
            return
        archives.refuse_bundle(source.piece)
        text = decoding.with_plain_line_ends(data.decode(self.encoding, "zmr").removeprefix(BOM))
        del data
        if not text.endswith("\n") and source.growing():
            text = text[: decoding.finished_part(text)]
        if "\0" in text and UNDECODED not in text[:2]:
            decoding.refuse_utf_16(text, self.encoding, source.where(0))
            found = list(_without_nuls(text))
            yield from (cut.skipped(source.where(n)) for n, cut in found if isinstance(cut, Bad))
            text = _joined(found, like=text)
        if (at := text.find(UNDECODED)) < 0:
            yield Chunk(source.name, [text], lambda _: label)
        else:
            error = f"{decoding.undecodable(self.encoding)}, or to None for bytes"
            yield Skipped(source.where(text.count("\n", 0, at)), "", error)


def _read_all(source: Opened) -> bytes:
    limit = limits.MAX_FILE_RECORD
    parts = []
    size = 0
    while max(size, source.piece.size) <= limit and (part := source.read(64 * limits.MB)):
        parts.append(part)
        size += len(part)
    if max(size, source.piece.size) > limit:
        raise InputError(f"{decoding.too_long(source.piece.label, limit)}; use zmr.lines")
    return b"".join(parts)


def _joined(found: Numbered, *, like: str) -> str:
    """The whole lines as one text, whose last line has an end unless it lacked one."""
    text = "".join(f"{line}\n" for _, line in found if isinstance(line, str))
    return text if like.endswith(("\n", "\0")) else text.removesuffix("\n")
