"""Pass mail between the keeper and the others, and give the keeper its copy of the roster.

The broker decides nothing about detached jobs, so any number of them cost it nothing while they
wait. It holds only what the keeper has last said of each, for the status.
"""

from zmr.core.broker.state import BrokerState
from zmr.core.broker.view import detached
from zmr.core.nodes import Node
from zmr.protocol.messages import (
    DetachedStatus,
    Forwarded,
    KeeperReport,
    KeeperUpdate,
    Mail,
)


class KeeperTalk:
    def __init__(self, state: BrokerState) -> None:
        self.jobs: list[DetachedStatus] = []
        self._state = state
        self._members = state.members
        self._edition = 0
        self._session = -1
        self._last_report = 0
        self._jobs_heard = 0
        self._roster_sent = 0  # its revision
        self._forwarded = 0

    @property
    def _keeper(self) -> Node | None:
        node = self._members.clients.get(self._members.roster.keeper)
        is_here = node and node.present and node.session_open and node.session == self._session
        return node if is_here else None

    @property
    def is_away(self) -> bool:
        """Or it has yet to list its jobs. A standby has no keeper at all."""
        return not (self._keeper and self._jobs_heard)

    @property
    def edition(self) -> int:
        return self._edition if self._keeper else 0

    def hear(self, keeper: Node, report: KeeperReport) -> None:
        if report.session == self._session and report.number <= self._last_report:
            return
        if report.session != self._session:
            self._session = report.session
            self._jobs_heard = 0
        self._last_report = report.number
        self._edition = report.edition
        if report.jobs is not None:
            self._jobs_heard = report.number
            self._take_jobs(report.jobs)
        self._update(keeper, has_revision=report.roster_revision)

    def _update(self, keeper: Node, *, has_revision: int | None) -> None:
        roster = self._members.roster
        self._roster_sent = roster.revision
        update = KeeperUpdate(
            session=keeper.session,
            jobs_heard=self._jobs_heard,
            roster_revision=roster.revision,
            members=None if has_revision == roster.revision else roster.members,
        )
        self._state.outbox.send(keeper.id, update)

    def _take_jobs(self, jobs: list[DetachedStatus]) -> None:
        kept = {job.job for job in jobs}
        for job in self.jobs:
            if job.job not in kept:
                self._state.history.add(detached.cancelled(job, self._members))
        self.jobs = jobs

    def forward(self, sender: Node, mail: Mail, now: float) -> None:
        """Mail that has nowhere to go is dropped. Its sender will say it again."""
        receiver = self._keeper
        if sender.id == self._members.roster.keeper:
            receiver = self._members.nodes.get(mail.to)
        if receiver is None or not receiver.session_open:
            return
        if receiver is self._keeper and self._roster_sent != self._members.roster.revision:
            self._update(receiver, has_revision=None)
        self._forwarded += 1
        forwarded = Forwarded(
            session=receiver.session,
            number=self._forwarded,
            sender=sender.peer,
            role=sender.role,
            body=mail.body,
            roster_revision=self._members.roster.revision,
            roster_is_settled=now >= self._members.newcomers_until,
        )
        self._state.outbox.send(receiver.id, forwarded)
