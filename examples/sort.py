"""Sort lines, however many there are: sort.py PATH..."""

import sys

import zmr

paths = sys.argv[1:] or sys.exit(__doc__)


def as_key(line):
    yield line, None


def copies(line, nones):
    return len(nones)


for line, count in zmr.submit(as_key, copies, zmr.lines(paths)).stream():
    for _ in range(count):
        print(line)
