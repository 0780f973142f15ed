import functools
import random
import sqlite3
import threading

LIMIT = 0
BANDS = {"top": 0}
LOCK = threading.Lock()
DB = sqlite3.connect(":memory:")
RNG = random.Random()


class Unit:
    factor = 1


@functools.cache
def settings():
    return {"offset": 0}


def is_fast(speed, bands=BANDS):
    with LOCK:
        return LIMIT < speed < bands["top"] + RNG.random() / 2


def scaled(speed):
    return DB.execute("SELECT ? * ? + ?", (speed, Unit.factor, settings()["offset"])).fetchone()[0]
