"""The real keeper, with an archive that outlasts it and may lose power in any write."""

from msgspec import msgpack

from tests.sim.nodes import NodeHost
from zmr.core.keeper.keeper import Keeper
from zmr.protocol import mail
from zmr.protocol.archive import PartRecord, Record
from zmr.protocol.commands import SendToBroker
from zmr.protocol.mail import CarOrders
from zmr.protocol.messages import Machine, Mail, Role
from zmr.store import blobs
from zmr.store.blobs import NoRoom


class PowerCut(BaseException):
    pass


class MemoryArchive:
    def __init__(self, rng):
        self.rows = {}  # by job and key: the encoded record, and its blobs
        self.full = False
        self.power_cuts = 0.0  # the chance of one in each write
        self.receipts = {}  # by job and car: the latest round that a receipt has gone out for
        self.deleted = set()  # the places of rows
        self._rng = rng

    @property
    def size(self):
        return sum(map(self.size_of, {job for job, _ in self.rows}))

    def size_of(self, job):
        its_own = (contents for (name, _), (_, contents) in self.rows.items() if name == job)
        return sum(local.blob.size for contents in its_own for local in contents)

    def records(self):
        return [(job, self.record(job, key)) for job, key in self.rows]

    def record(self, job, key):
        return msgpack.decode(self.rows[job, key][0], type=Record)

    def blobs(self, job, key):
        return list(self.rows[job, key][1])

    def put(self, job, key, record, contents):
        if contents is None:
            contents = self.blobs(job, key)
        else:
            contents = [local._replace(extents=[blobs.read_all(local)]) for local in contents]
        self._write(self.rows | {(job, key): (msgpack.encode(record), contents)})

    def delete(self, job, key=None):
        def stays(place):
            return place[0] != job or key not in (None, place[1])

        self.deleted |= {place for place in self.rows if not stays(place)}
        self.receipts = {place: each for place, each in self.receipts.items() if stays(place)}
        self._write({place: row for place, row in self.rows.items() if stays(place)})

    def _write(self, rows):
        """The power goes either before the change is synced, or before the keeper knows it is."""
        if self.full:
            raise NoRoom("the keeper's disk is full")
        loses_power = self._rng.random() < self.power_cuts
        if not loses_power or self._rng.random() < 0.5:
            self.rows = rows
        if loses_power:
            raise PowerCut

    def damage(self):
        """Spoil one blob of a part or an answer."""
        rows = [
            contents for (_, key), (_, contents) in self.rows.items() if key != "job" and contents
        ]
        if rows:
            contents = self._rng.choice(rows)
            place = self._rng.randrange(len(contents))
            contents[place] = contents[place]._replace(extents=[b"?" * contents[place].blob.size])

    def sweep(self):
        pass

    def remove_scratch(self, job):
        pass

    def note_receipt(self, car, receipt):
        kept = self.record(receipt.job, car).round  # A receipt for less than this raises here.
        assert kept.series != receipt.series or kept.number >= receipt.number or kept.refresh
        self.receipts[receipt.job, car] = kept

    def check(self):
        for (job, car), acknowledged in self.receipts.items():
            record = self.record(job, car)
            assert isinstance(record, PartRecord)
            kept = record.round
            assert kept.refresh >= acknowledged.refresh, "an acknowledged part is lost"
            if (kept.refresh, kept.series) == (acknowledged.refresh, acknowledged.series):
                assert kept.number >= acknowledged.number, "an acknowledged part is lost"


class KeeperHost(NodeHost):
    def __init__(self, world, archive, *, limit=1 << 40, on_crash=None):
        super().__init__(world, "keeper", ["broker"])
        self.archive = archive
        self.on_crash = on_crash
        hello = self.hello(Role.CLIENT, Machine("keeper"))
        self.core = Keeper(hello, self.store, archive, limit=limit, wall_time=world.now)
        self.link.uplink.tries_standbys = False

    def wake(self, action=None, *arguments):
        self.core.state.wall_time = self.world.now
        try:
            super().wake(action, *arguments)
        except PowerCut:
            self.world.trace("POWER CUT in a write")
            self.crash()
            self.on_crash()

    def carry_out(self, command):
        if isinstance(command, SendToBroker) and isinstance(sent := command.message, Mail):
            orders = mail.read(sent.body, CarOrders)
            self.world.trace("MAIL", sent.to, orders or mail.read(sent.body, mail.Reply))
            for receipt in orders.receipts if orders else ():
                # Later in the same step, its job may have been cancelled or its part found damaged.
                is_deleted = (
                    receipt.job,
                    sent.to,
                ) in self.archive.deleted - self.archive.rows.keys()
                if not receipt.damaged and not is_deleted:
                    self.archive.note_receipt(sent.to, receipt)
        super().carry_out(command)

    def check(self):
        super().check()
        self.archive.check()
