"""Sort lines, however many there are: sort.py PATH..."""

import sys

import zmr

paths = sys.argv[1:] or sys.exit(__doc__)


def as_key(line):
    yield line, None


for line, copies in zmr.submit(as_key, None, zmr.lines(paths)).stream():
    for _ in copies:
        print(line)
