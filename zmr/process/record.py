"""The owner's record: a line when each job or round begins here, and one when it ends."""

import json
import time
from pathlib import Path

from zmr import log
from zmr.process.settings import Settings
from zmr.protocol import limits
from zmr.protocol.model import KEY_LENGTH, Assignment
from zmr.text import iso_time

FORMAT = 1
_ROTATE = 16 * limits.MB


class OwnersRecord:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._jobs: dict[str, dict[str, object]] = {}

    def began(self, order: Assignment) -> None:
        if self._settings.record and order.job not in self._jobs:
            owner = order.peers[order.program[0].holder].id
            self._jobs[order.job] = {
                "job": order.job,
                "sender": order.spec.sender,
                "sender_key": order.spec.sender_key if order.spec.detached else owner[:KEY_LENGTH],
                "program": order.program[0].blob.digest.hex(),
                "shares": [name for name in order.spec.shares if name in self._settings.shares],
                "requirements": order.spec.requirements,
            }
            self._write(self._settings.record, "job began", self._jobs[order.job])

    def note(self, job: str, event: str, facts: dict[str, object]) -> None:
        if self._settings.record and job in self._jobs:
            self._write(self._settings.record, event, self._jobs[job] | facts)

    def ended(self, job: str, sent: int) -> None:
        if self._settings.record and (facts := self._jobs.pop(job, None)):
            self._write(self._settings.record, "job ended", facts | {"bytes_sent": sent})

    def _write(self, path: Path, event: str, facts: dict[str, object]) -> None:
        log.write("info", event, **facts)
        line = {"format": FORMAT, "time": iso_time(time.time()), "event": event} | facts
        try:
            with open(path, "a") as file:
                print(json.dumps(line), file=file)
                if file.tell() > _ROTATE:
                    path.replace(path.with_suffix(".old.jsonl"))
        except OSError as error:
            log.write("error", "can't add to the record of jobs", error=str(error))
