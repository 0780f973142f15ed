"""What the parts of the keeper share: its jobs, its disk, its owner and its outbox."""

from msgspec import msgpack

from zmr import text
from zmr.core.keeper.archive import Archive
from zmr.core.keeper.job import JOB, DetachedJob
from zmr.core.owner import Owner
from zmr.protocol.archive import AnswerRecord, JobRecord, PartRecord
from zmr.protocol.commands import Log, SendToBroker
from zmr.protocol.mail import CarOrders, Reply
from zmr.protocol.messages import Hello, Mail, Member
from zmr.protocol.model import JobId, LocalBlob, NodeId
from zmr.store.blob_store import BlobStore


class KeeperState:
    def __init__(
        self, hello: Hello, store: BlobStore, archive: Archive, *, limit: int, wall_time: float
    ) -> None:
        self.owner = Owner(hello, store, compress=True)
        self.transfers = self.owner.transfers
        self.store = store
        self.archive = archive
        self.limit = limit
        self.reserved: dict[object, int] = {}  # bytes of the disk, for each thing on its way
        self.wall_time = wall_time  # The keeper's loop keeps this up to date.
        self.members: dict[NodeId, Member] = {}
        self.jobs: dict[JobId, DetachedJob] = {}
        self.life = hello.session  # No earlier keeper's comes again.
        self.edition = (self.life << 30) + 1
        self.outbox: list[SendToBroker | Log] = []
        self._load()

    def _load(self) -> None:
        records = list(self.archive.records())
        for name, record in records:
            if isinstance(record, JobRecord):
                self._open(name, record)
        for name, record in records:
            if isinstance(record, PartRecord):
                self.jobs[name].parts[record.car] = record
            elif isinstance(record, AnswerRecord):
                self.jobs[name].answer = record

    def _open(self, name: JobId, record: JobRecord) -> DetachedJob:
        self.jobs[name] = DetachedJob(name, record, self.archive, wall_time=self.wall_time)
        self.store.open(name)
        return self.jobs[name]

    def add(self, name: JobId, record: JobRecord, bundle: LocalBlob) -> None:
        """Raises `NoRoom`."""
        self.archive.put(name, JOB, record, [bundle])
        self.store.drop(name)
        self._open(name, record).follow_roster(self.members)
        self.edition += 1
        self.log("job kept", job=name, name=record.description.spec.name)

    def remove(self, job: DetachedJob) -> None:
        """Raises `NoRoom`."""
        self.archive.delete(job.id)
        del self.jobs[job.id]
        self.drop_blobs(job.id)
        self.edition += 1
        self.log("job cancelled", job=job.id)

    def drop_blobs(self, name: JobId) -> None:
        self.transfers.drop(name)
        self.store.drop(name)
        self.archive.remove_scratch(name)

    def named(self, name: str) -> DetachedJob | None:
        by_name = (job for job in self.jobs.values() if job.spec.name == name)
        return self.jobs.get(name) or next(by_name, None)

    def lack_of_room(self, size: int, *, what: str) -> str:
        """Why so many more bytes can't be kept, if they can't."""
        used = self.archive.size + sum(self.reserved.values())
        if used + size <= self.limit or not size:
            return ""
        return (
            f"the keeper has no room for {what} ({text.size(size)}): {text.size(used)} of its "
            f"{text.size(self.limit)} are in use. `zmr cancel` a job, or raise `zmr-broker --disk`"
        )

    def send(self, node: NodeId, body: CarOrders | Reply) -> None:
        mail = Mail(session=self.owner.session.id, body=msgpack.encode(body), to=node)
        self.outbox.append(SendToBroker(mail))

    def log(self, event: str, **facts: object) -> None:
        self.outbox.append(Log("info", event, facts))
