"""A client that is fetching an answer when the keeper dies."""

import os

import pytest
from msgspec import msgpack

from zmr.core.errands import ErrandEnded
from zmr.core.owner import Owner
from zmr.core.transfer import Transfers
from zmr.protocol import limits
from zmr.protocol.commands import SendToBroker, SendToPeer
from zmr.protocol.mail import Answer, Question, Reply, Request
from zmr.protocol.messages import Forwarded, Hello, Machine, Mail, Role, Stats, Summary, Welcome
from zmr.protocol.model import Address, Peer
from zmr.store import blobs
from zmr.store.blob_store import BlobStore

CLIENT = Peer("client", "client", Address("10.0.0.2", 1))
FIRST = Peer("first", "keeper", Address("10.0.0.1", 1))
RESULT = blobs.hold([bytes(500_000)])


class Keeper:
    def __init__(self, me, folder):
        store = BlobStore(folder)
        store.open("a1")
        store.hold("a1", RESULT)
        self.me = me
        self.transfers = Transfers(store, os.urandom(16), compress=False)

    def reply(self, mail):
        answer = Answer(
            job="a1",
            summary=Summary(results=[RESULT.blob], counters={}, stats=Stats()),
            sources=[self.transfers.offer("a1", RESULT.blob, reader=CLIENT.id)],
        )
        reply = Reply(number=msgpack.decode(mail.body, type=Question).number, answer=answer)
        return Forwarded(
            session=0,
            number=0,
            sender=self.me,
            role=Role.CLIENT,
            body=msgpack.encode(reply),
            roster_revision=0,
            roster_is_settled=True,
        )


def fetch(folder, *, keeper_at):
    """Gives the time that it took, and how often the client asked."""
    hello = Hello(
        version=0, session=0, role=Role.CLIENT, token=b"", ticket_key=b"", machine=Machine("client")
    )
    owner = Owner(hello, BlobStore(folder / "client"), compress=False)
    owner.hear(Welcome(session=0, name="client", keeper=FIRST.id), 0)
    owner.errands.begin(0, Question(request=Request.SO_FAR), patience=60, now=0)
    questions = 0
    for tick in range(600):
        now = tick / 10
        keeper = keeper_at(now)
        for command in owner.step(now):
            match command:
                case ErrandEnded(results=[result]):
                    assert result.blob == RESULT.blob
                    return now, questions
                case SendToBroker(message=Mail() as mail):
                    questions += 1
                    owner.hear(keeper.reply(mail), now)
                case SendToPeer(peer=keeper.me, message=request):
                    keeper.transfers.handle(CLIENT, request, now)
        for chunk in keeper.transfers.step(now):
            if isinstance(chunk, SendToPeer):
                owner.transfers.handle(keeper.me, chunk.message, now)
    pytest.fail("the answer never came")


@pytest.mark.parametrize(
    "second",
    [
        pytest.param(Peer("second", "keeper", FIRST.address), id="with its broker"),
        pytest.param(Peer(FIRST.id, "keeper", Address("10.0.0.1", 2)), id="alone"),
    ],
)
def test_it_goes_on_as_soon_as_the_keeper_has_restarted(tmp_path, second):
    before = Keeper(FIRST, tmp_path)
    after = Keeper(second, tmp_path)
    usual, questions = fetch(tmp_path / "calm", keeper_at=lambda now: before)
    assert (usual > limits.HEARTBEAT, questions) == (True, 1)
    seconds, _ = fetch(tmp_path, keeper_at=lambda now: before if now < 0.25 else after)
    assert seconds < usual + 3 * limits.HEARTBEAT
