"""For `zmr doctor`: have each worker try the client and a few other workers."""

from xxhash import xxh3_128_digest

from zmr.core.board import Board
from zmr.core.roster import Node
from zmr.protocol import tickets
from zmr.protocol.messages import PROBE_JOB, Probe
from zmr.protocol.model import Blob, Source

_NEIGHBOURS = 8


def run(board: Board, client: Node, name: str) -> list[tuple[str, str, bool | None]]:
    """Who tried whom ("" is the client), and whether it worked. Ask again until none is None."""
    workers, found = list(board.placement.workers.values()), []
    for place, worker in enumerate(workers):
        targets = [client, *(workers[place + 1 :] + workers[:place])[:_NEIGHBOURS]]
        blobs = []
        for number, target in enumerate(targets):
            digest = xxh3_128_digest(target.id.encode())
            ticket = tickets.issue(target.ticket_key, worker.id, PROBE_JOB, digest)
            blobs.append(Source(Blob(digest, 1), number, ticket))
        board.answer(worker.id, Probe(name, [target.peer for target in targets], blobs))
        known = worker.probed.answered if worker.probed and worker.probed.name == name else {}
        found += [(worker.name, "" if t is client else t.name, known.get(t.id)) for t in targets]
    return found
