import pytest
from proton import Message
from proton.handlers import TransactionHandler

from amqp import bodies, counts, summary
from client import numbered


class Work(TransactionHandler):
    """A declared transaction."""

    def __init__(self, peer, **options):
        self._peer, self._result = peer, None
        self.transaction = peer.container.declare_transaction(peer.connection, self, **options)
        peer.wait("declared", lambda: self.transaction.id)

    def on_transaction_committed(self, event):
        self._result = "committed"

    def on_transaction_aborted(self, event):
        self._result = "aborted"

    def on_transaction_commit_failed(self, event):
        self._result = summary(event.delivery.remote.condition)

    def send(self, address, bodies):
        sender = self._peer.sender(address)
        self._peer.outcomes([self.transaction.send(sender, Message(body, durable=True)) for body in bodies])

    def accept(self, messages):
        for message in messages:
            self.transaction.accept(message.delivery)

    def end(self, how):
        getattr(self.transaction, how)()
        return self._peer.wait("the discharge", lambda: self._result)


def test_sends_appear_only_on_commit(peer):
    kept, undone = Work(peer), Work(peer)
    kept.send("q", ["small", "large" * 500_000])
    undone.send("q", ["undone"])
    assert peer.take_all("q") == []
    assert (undone.end("abort"), kept.end("commit")) == ("aborted", "committed")
    assert bodies(peer.take_all("q")) == ["small", "large" * 500_000]


@pytest.mark.parametrize("settled", [False, True])
def test_a_committed_move_survives_a_kill(broker, dial, peer, settled):
    peer.send("in", numbered(5))
    messages = peer.receive(peer.receiver("in"), 5)[:3]
    work = Work(peer, settle_before_discharge=settled)
    work.accept(messages)
    work.send("out", bodies(messages))
    assert broker.queue("in")["message_count"] == 5
    assert work.end("commit") == "committed"
    assert settled or all(message.delivery.settled for message in messages)
    broker.kill()
    broker.start()
    after = dial()
    assert (bodies(after.take_all("in")), bodies(after.take_all("out"))) == (["3", "4"], numbered(3))


@pytest.mark.parametrize(("settled", "count"), [(False, 0), (True, 1)])
def test_an_abort_gives_back_what_was_acknowledged(peer, settled, count):
    peer.send("q", numbered(2))
    receiver = peer.receiver("q")
    work = Work(peer, settle_before_discharge=settled)
    work.accept(peer.receive(receiver, 2))
    # Proton then releases what it has not settled.
    assert work.end("abort") == "aborted"
    assert counts(peer.receive(receiver, 2)) == [("0", count), ("1", count)]


def test_an_unsettled_acknowledgement_stays_with_its_consumer_after_an_abort(broker, peer):
    peer.send("q", ["held"])
    receiver = peer.receiver("q")
    [message] = peer.receive(receiver, 1)
    work = Work(peer)
    # Unlike `accept`, this leaves Proton nothing to release.
    work.transaction.update(message.delivery, message.delivery.ACCEPTED)
    assert work.end("abort") == "aborted"
    assert (peer.drain(receiver), broker.queue("q")["delivering_count"]) == ([], 1)
    message.settle()
    peer.close(receiver)
    assert peer.take_all("q") == []


@pytest.mark.parametrize("lost", ["coordinator", "socket"])
def test_a_transaction_is_rolled_back_with_its_link(broker, dial, peer, lost):
    peer.send("in", ["job"])
    work = Work(peer, settle_before_discharge=True)
    work.accept(peer.receive(peer.receiver("in", credit=1), 1))
    work.send("out", ["result"])
    if lost == "socket":
        peer.drop()
    else:
        peer.close(work.transaction.txn_ctrl)
    other = dial()
    assert counts(other.receive(other.receiver("in"), 1)) == [("job", 1)]
    assert other.take_all("out") == []


def test_a_commit_to_a_full_address_fails_whole(broker, peer):
    broker.set("full", {"address-full-policy": "FAIL", "max-size-messages": 1})
    peer.send("full", ["first"])
    work = Work(peer)
    work.send("other", ["fits"])
    work.send("full", ["does not"])
    assert work.end("commit") == ("amqp:resource-limit-exceeded", "address-full", True)
    assert (bodies(peer.take_all("full")), peer.take_all("other")) == (["first"], [])
