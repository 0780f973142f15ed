"""Count each word: word_count.py PATH..."""

import sys

import zmr

paths = sys.argv[1:] or sys.exit(__doc__)


def words(line):
    for word in line.split():
        yield word, 1


def total(word, counts):
    return sum(counts)


for word, count in zmr.run(words, total, zmr.lines(paths), combine=total).items():
    print(word, count, sep="\t")
