"""For `zmr doctor`: try other nodes the way a real fetch would. "No such blob" is an answer."""

from zmr.core.transfer import Transfers
from zmr.protocol import limits
from zmr.protocol.messages import PROBE_JOB, Probe, Probed
from zmr.protocol.model import Blob, Cause, Fault, NodeId
from zmr.store.blob_store import BlobStore


class Prober:
    def __init__(self, transfers: Transfers, store: BlobStore) -> None:
        self._transfers = transfers
        self._store = store
        self._probed: Probed | None = None
        self._peers: dict[bytes, NodeId] = {}
        self._asked = 0.0

    def start(self, probe: Probe, now: float) -> None:
        if self._probed is None or self._probed.name != probe.name:
            self._probed = Probed(probe.name, {})
            self._peers = {}
        self._asked = now
        self._store.open(PROBE_JOB)
        for source in probe.blobs:
            if source.blob.digest not in self._peers:
                self._peers[source.blob.digest] = (peer := probe.peers[source.holder]).id
                self._transfers.want(PROBE_JOB, source, peer, now)

    def end(self, blob: Blob, fault: Fault | None) -> None:
        if self._probed and (peer := self._peers.get(blob.digest)):
            self._probed.answered[peer] = not fault or fault.cause is not Cause.UNREACHABLE
            if self._transfers.is_relayed(peer):
                self._probed.relayed.append(peer)

    def found(self, now: float) -> Probed | None:
        if self._probed and now - self._asked > limits.LOST:
            self._probed = None
            self._transfers.drop(PROBE_JOB)
            self._store.drop(PROBE_JOB)
        return self._probed
