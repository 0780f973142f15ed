"""Read the result of an earlier step as the records of a map."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from zmr.data.blocks import read_blocks
from zmr.data.codec import Codec
from zmr.inputs.chunks import Chunk
from zmr.protocol.model import LocalBlob
from zmr.text import brief


def read(result: LocalBlob, codec: Codec, *, keyed: bool) -> Iterator[tuple[Chunk, int, int]]:
    """Each chunk, with the bytes read by its end and the bytes in all."""
    done = 0
    for block in read_blocks(result.extents, codec):
        done += block.size
        records = list(zip(block.keys, block.values, strict=True)) if keyed else block.values
        yield Chunk(None, records, partial(_name_key, block.keys)), done, result.blob.size


def _name_key(keys: list[Any], index: int) -> str:
    return f"key {brief(keys[index])} of the stage before"
