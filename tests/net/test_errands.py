"""A client that is fetching an answer when the keeper dies."""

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
RESULT = blobs.hold([bytes(500_000)])


class Keeper:
    """It has an answer so far. With a car still to come, that is not yet the result."""

    def __init__(self, folder, *, key="first", life=1, awaits_a_car=False):
        store = BlobStore(folder)
        store.open("a1")
        store.hold("a1", RESULT)
        self.me = Peer(key, "keeper", Address("10.0.0.1", 7499))
        self.life = life
        self.awaits_a_car = awaits_a_car
        self.transfers = Transfers(store, bytes([life]), compress=False)

    def reply(self, mail):
        question = msgpack.decode(mail.body, type=Question)
        reply = Reply(number=question.number, life=self.life)
        if self.awaits_a_car and question.request is Request.RESULT:
            reply.final = False
        else:
            reply.answer = Answer(
                job="a1",
                summary=Summary(results=[RESULT.blob], counters={}, stats=Stats()),
                sources=[self.transfers.offer("a1", RESULT.blob, reader=CLIENT.id)],
            )
        return Forwarded(
            session=0,
            number=0,
            sender=self.me,
            role=Role.CLIENT,
            body=msgpack.encode(reply),
            roster_revision=0,
            roster_is_settled=True,
        )


class Client:
    def __init__(self, folder):
        hello = Hello(
            version=0, session=0, role=Role.CLIENT, token=b"", ticket_key=b"", machine=Machine("c")
        )
        self.owner = Owner(hello, BlobStore(folder), compress=False)
        self.owner.hear(Welcome(session=0, name="client", keeper="first"), 0)
        self.now = 0
        self.questions = 0
        self.answered_at = {}

    def ask(self, request):
        self.owner.errands.begin(request, Question(request=request), patience=60, now=self.now)
        return self

    def talk(self, keeper, *, seconds):
        for _ in range(round(seconds / 0.1)):
            self.now += 0.1
            for command in self.owner.step(self.now):
                self._obey(command, keeper)
            for chunk in keeper.transfers.step(self.now):
                if isinstance(chunk, SendToPeer):
                    self.owner.transfers.handle(keeper.me, chunk.message, self.now)

    def _obey(self, command, keeper):
        match command:
            case ErrandEnded(errand=request, results=[result]):
                assert result.blob == RESULT.blob
                self.answered_at[request] = self.now
            case SendToBroker(message=Mail() as mail):
                self.questions += 1
                self.owner.hear(keeper.reply(mail), self.now)
            case SendToPeer(peer=keeper.me, message=request):
                keeper.transfers.handle(CLIENT, request, self.now)


def test_it_asks_no_more_while_the_answer_is_coming(tmp_path):
    client = Client(tmp_path).ask(Request.RESULT)
    client.talk(Keeper(tmp_path), seconds=5)
    assert client.answered_at[Request.RESULT] > limits.HEARTBEAT
    assert client.questions == 1


@pytest.mark.parametrize("key", ["first", "second"], ids=["alone", "with its broker"])
def test_it_goes_on_as_soon_as_the_keeper_has_restarted(tmp_path, key):
    client = Client(tmp_path).ask(Request.RESULT)
    client.talk(Keeper(tmp_path), seconds=0.3)
    assert not client.answered_at
    client.talk(Keeper(tmp_path, key=key, life=2), seconds=2)
    assert list(client.answered_at) == [Request.RESULT]


def test_a_download_that_was_cut_short_holds_up_no_other_thread(tmp_path):
    client = Client(tmp_path).ask(Request.RESULT)
    client.talk(Keeper(tmp_path), seconds=0.3)
    refreshed = Keeper(tmp_path, life=2, awaits_a_car=True)
    client.talk(refreshed, seconds=10)
    client.ask(Request.SO_FAR).talk(refreshed, seconds=2)
    assert list(client.answered_at) == [Request.SO_FAR]
    refreshed.awaits_a_car = False
    client.talk(refreshed, seconds=2)
    assert list(client.answered_at) == [Request.SO_FAR, Request.RESULT]
