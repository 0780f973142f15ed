"""Refuse a program that holds a secret by accident, as in `args.password` beside `args.limit`."""

import io
import os
import re
from functools import lru_cache
from typing import Any

_SECRET_NAME = re.compile(r"PASSW|SECRET|CREDENTIAL|(AUTH|KEY|PASS|PHRASE|PWD|TOKEN)S?(_|$)", re.I)
_PASSWORD = re.compile(
    r"PASSW|SECRET|CREDENTIAL|API_?KEY|(^|_)TOKEN$", re.I
)  # It leaves less doubt.
_IN_A_URL = re.compile(r"://[^/:@]*:([^/@]+)@")
SHORTEST = 6  # characters, under which a value could turn up anywhere
# Each begins with plain text, which makes the search quick.
_KEYS = {
    "a private key": re.compile(rb"PRIVATE KEY( BLOCK)?-----[^-]{0,9}[\w+/: ,-]{16}"),
    "a zmr token": re.compile(rb"zmr1-(client|worker|standby)-\w"),
}


class Search(io.BytesIO):
    """Takes all that will be sent. Set `where` first, to a name that `send=` takes."""

    def __init__(self) -> None:
        self.where = ""
        self._found: dict[tuple[str, str], None] = {}  # what, and where
        self._values = {name: os.fsencode(each) for name in os.environ if (each := _secret(name))}

    def write(self, data: Any) -> int:
        self.look(bytes(data), where=self.where)
        return 0

    def look(self, data: bytes, *, where: str, is_code: bool = False) -> None:
        """A word in the code is the code's own, even if it is also some password."""
        found = [what for what, pattern in _KEYS.items() if pattern.search(data)]
        for name, value in () if is_code else self._values.items():
            if value in data and re.search(re.escape(value) + rb"(?![A-Za-z0-9])", data):
                found.append(f"${name}")
        self._found |= dict.fromkeys((what, where) for what in found)

    def check(self, *, variables: set[str], send: tuple[str, ...]) -> None:
        """`variables` are those of the environment that the job names."""
        for what, where in self._found:
            if not what.startswith("$"):
                if where not in send:
                    raise _refusal(what, where=where, send=where)
                continue
            # `config.API_KEY` names `$API_KEY` too.
            named = {*variables, where.rpartition(".")[2]}
            if self._values[what[1:]] not in map(self._values.get, named):
                raise _refusal(f"the value of {what}", where=where, send=what)


@lru_cache(4096)
def is_a_password(name: object) -> bool:
    """For the name of a variable or an attribute, or a key."""
    return type(name) is str and len(name) < 40 and bool(_PASSWORD.search(name))


def _refusal(what: str, *, where: str, send: str) -> ValueError:
    return ValueError(
        f"{where} holds {what}, which every worker would get. Give the job only the values that "
        f'it needs, or if it needs this one, pass send=["{send}"]'
    )


def _secret(name: str) -> str | None:
    value = os.environ[name]
    if in_a_url := _IN_A_URL.search(value):
        value = in_a_url[1]
    else:
        is_a_word = value.isalpha() and value.islower() and not is_a_password(name)  # SORT_KEY=time
        is_a_path = value.startswith("/") or os.path.exists(value)
        value = value if _SECRET_NAME.search(name) and not (is_a_word or is_a_path) else ""
    return value if len(value) >= SHORTEST else None
