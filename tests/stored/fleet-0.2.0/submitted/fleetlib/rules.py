from pathlib import Path

LIMIT_FILE = Path(__file__).with_name("limit.txt")
RULES = []


class Rule:
    def __init_subclass__(cls):
        RULES.append(cls)


class Speeding(Rule):
    def test(self, speed):
        return speed > float(LIMIT_FILE.read_text())


def judge(speed):
    return [(rule.__name__, int(rule().test(speed))) for rule in RULES]
