"""From a file's bytes to text, in blocks that end where records do."""

import codecs
from collections.abc import Callable, Iterator
from functools import cache

from zmr.errors import InputError
from zmr.protocol import limits

Read = Callable[[int], bytes]

# Stands for bytes that don't decode, so that they spoil their own record and no other.
# No codec gives a lone surrogate for valid input.
UNDECODED = "\udcff"
codecs.register_error("zmr", lambda error: (UNDECODED, error.end))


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


def undecodable(encoding: str) -> str:
    return f"these bytes aren't {encoding}; set encoding=, perhaps to 'cp1252' or 'utf-16'"


def too_long(where: str, limit: int) -> InputError:
    return InputError(f"{where}: this record is longer than the limit of {limit >> 20} MiB")


def texts(
    read: Read,
    encoding: str,
    whole: Callable[[str], int],
    where: Callable[[], str],
    *,
    block: int,
    top: bool,
    skip: int = 0,
) -> Iterator[str]:
    """`whole` measures the complete records at the start of a text. `top` drops a BOM, and
    `skip` that many characters after it.
    """
    decoder = codecs.getincrementaldecoder(encoding)("zmr")
    rest, data = "", b"-"
    while data:
        data = read(min(max(block, len(rest)), limits.MAX_RECORD + 2 - len(rest)))
        try:
            text = rest + decoder.decode(data, not data)
        except UnicodeError as error:
            raise InputError(f"{where()}: {error}; set encoding= to the file's own") from None
        if top and text:
            if text.startswith(2 * UNDECODED) and "\0" in text:  # UTF-16, of which no line is good
                raise InputError(f"{where()}: {undecodable(encoding)}")
            text, top = text.removeprefix("\ufeff"), False
        if skip:
            text, skip = text[skip:], max(0, skip - len(text))
        end = whole(text) if data else len(text)
        if end:
            yield text[:end]
        if len(rest := text[end:]) > limits.MAX_RECORD + 1:
            raise too_long(where(), limits.MAX_RECORD)
