"""For `zmr doctor`: have each worker try the client and a few other workers."""

from typing import NamedTuple

from xxhash import xxh3_128_digest

from zmr.core.broker.state import BrokerState
from zmr.core.broker.workers import WorkerTalk
from zmr.core.jobs.orders import Sources
from zmr.core.nodes import Node
from zmr.protocol.messages import PROBE_JOB, Probe, Probed
from zmr.protocol.model import Blob

_NEIGHBOURS = 8


class Trial(NamedTuple):
    worker: str
    target: str  # empty for the client
    worked: bool | None  # None until the worker has said
    is_relayed: bool


def run(name: str, *, client: Node, state: BrokerState, talk: WorkerTalk) -> list[Trial]:
    """Ask again, with the same name, until every trial has its answer."""
    workers = list(state.members.workers.by_id.values())
    trials = []
    for place, worker in enumerate(workers):
        neighbours = workers[place + 1 :] + workers[:place]
        targets = [client, *neighbours[:_NEIGHBOURS]]
        sources = Sources(PROBE_JOB, worker.id, state.members.nodes)
        blobs = [
            sources.at(each.id, Blob(xxh3_128_digest(each.id.encode()), 1)) for each in targets
        ]
        state.outbox.send(worker.id, Probe(name, sources.peers, blobs))
        probed = talk.probed(worker.id)
        if probed is None or probed.name != name:
            probed = Probed(name, {})
        for target in targets:
            target_name = "" if target is client else target.name
            worked = probed.answered.get(target.id)
            trials.append(Trial(worker.name, target_name, worked, target.id in probed.relayed))
    return trials
