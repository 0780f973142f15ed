"""From a file's bytes to text, in blocks that end where records do."""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import cache

from zmr.errors import InputError
from zmr.protocol import limits

Read = Callable[[int], bytes]

# Stands for each byte that doesn't decode, so that it spoils its own record and no other.
# No codec gives a lone surrogate for valid input.
UNDECODED = "\udcff"
codecs.register_error("zmr", lambda error: (UNDECODED * (error.end - error.start), error.end))

BOM = "\ufeff"
LINE_END = r"(?:\r\n|\n|\r(?!\Z))"  # A last CR may yet be half of a CRLF.
_UTF_16 = re.compile(rf"{UNDECODED}{{2}}.{{0,30}}\0|\0?(?:[^\0]\0){{3}}", re.DOTALL)
_FIRST_READ = 32  # bytes, which are enough to tell UTF-16


def codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not a text encoding") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


@cache
def can_split(encoding: str) -> bool:
    """Whether a byte that looks like ASCII always is, so that a file can be cut unread."""
    decoder = codecs.getincrementaldecoder(encoding)
    return encoding == "utf-8" or all(
        len(text := decoder("zmr").decode(bytes([byte]))) == 1 and (byte > 127 or text == chr(byte))
        for byte in range(256)
    )


def size_of(text: str, encoding: str) -> int:
    """In bytes, where `can_split`. Each byte that didn't decode is replaced by one again."""
    return len(text) if text.isascii() else len(text.encode(encoding, "replace"))


def undecodable(encoding: str) -> str:
    return f"these bytes aren't {encoding}; set encoding=, perhaps to 'cp1252' or 'utf-16'"


def too_long(where: str, limit: int) -> InputError:
    return InputError(f"{where}: this record is longer than the limit of {limit >> 20} MiB")


def refuse_utf_16(top: str, encoding: str, where: str) -> None:
    """Read in another encoding it has no good line, and its NULs look like many power cuts."""
    if _UTF_16.match(top):
        raise InputError(f"{where}: {undecodable(encoding)}")


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def count_lines(text: str) -> int:
    count = text.count("\n")
    if "\r" in text:
        count += text.count("\r") - text.count("\r\n")
    return count


def whole_lines(text: str) -> int:
    """Measure the lines at the start of a text that no later text can add to."""
    end = text.rfind("\n") + 1
    end = max(end, text.rfind("\r", end, -1) + 1)
    # A run of NULs may be longer than any record. It is parted so that both sides show the run.
    if (nuls := text.rfind("\0\0\0", end)) >= 0:
        return nuls + 2
    return end


def texts(
    read: Read,
    encoding: str,
    *,
    whole: Callable[[str], int],
    where: Callable[[], str],
    block: int,
    top: bool,
    unfinished: Callable[[], bool],
) -> Iterator[str]:
    """`whole` measures the complete records at the start of a text. `top` says that the text
    begins a file, and `unfinished` that its last line is left out if it has no end.
    """
    decoder = codecs.getincrementaldecoder(encoding)("zmr")
    rest = ""
    ended = False
    while not ended:
        size = max(block, len(rest), _FIRST_READ if top else 0)
        data = read(min(size, limits.MAX_RECORD + 2 - len(rest)))
        ended = not data
        try:
            text = rest + decoder.decode(data, ended)
        except UnicodeError as error:
            raise InputError(f"{where()}: {error}; set encoding= to the file's own") from None
        if top and text:
            refuse_utf_16(text, encoding, where())
            top = False
        end = whole(text)
        if ended and end < len(text):
            end = finished_part(text) if unfinished() else len(text)
        if end:
            yield text[:end]
        rest = text[end:]
        if len(rest) > limits.MAX_RECORD + 1:
            raise too_long(where(), limits.MAX_RECORD)


def finished_part(text: str) -> int:
    """Measure a text without the line that is still being written."""
    return max(map(text.rfind, "\r\n\0")) + 1
