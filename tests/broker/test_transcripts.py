"""The broker's main scenarios. `script.py` says how to read one.

After a change that is meant to alter them, run with REWRITE=1, and read the diff.
"""

import os
from pathlib import Path

import pytest

from tests.broker.script import replayed

TRANSCRIPTS = sorted(Path(__file__).with_name("transcripts").glob("*.txt"))


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.stem)
def test_the_broker_does_as_the_transcript_says(path):
    expected = path.read_text()
    actual = replayed(expected)
    if os.environ.get("REWRITE"):
        path.write_text(actual)
    assert actual == expected
