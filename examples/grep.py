"""Print the lines that match, file by file: grep.py PATTERN PATH..."""

import re
import sys

import zmr

paths = sys.argv[2:] or sys.exit(__doc__)
pattern = re.compile(sys.argv[1])


def matches(name, line):
    if pattern.search(line):
        yield name, line


for name, lines in zmr.run(matches, None, zmr.lines(paths)).items():
    for line in lines:
        print(f"{name}:{line}")
