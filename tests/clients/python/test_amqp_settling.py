import pytest
from proton import Delivery, Link
from proton.reactor import AtMostOnce

from amqp import Setup, bodies, counts, submit
from client import numbered


def test_an_accepted_message_is_gone_and_the_rest_survive_a_kill(broker, dial, peer):
    peer.send("q", numbered(3))
    peer.receive(peer.receiver("q"), 3)[1].settle()
    # A durable send is confirmed only once all that came before it is on disk too.
    peer.sync()
    peer.send("q", ["3"])
    broker.kill()
    broker.start()
    assert bodies(dial().take_all("q")) == ["0", "2", "3"]


@pytest.mark.parametrize(
    ("outcome", "failed", "expected"),
    [
        (Delivery.RELEASED, False, [0, 0, 0]),
        (Delivery.MODIFIED, False, [0, 0, 0]),
        (Delivery.MODIFIED, True, [0, 1, 2]),
    ],
    ids=["released", "modified", "failed"],
)
def test_a_message_that_is_given_back_counts_only_failures(peer, outcome, failed, expected):
    peer.send("q", ["again"])
    receiver = peer.receiver("q")
    for count in expected:
        [message] = peer.receive(receiver, 1)
        assert counts([message]) == [("again", count)]
        message.settle(outcome, failed)


@pytest.mark.parametrize("failed", [False, True])
def test_undeliverable_here_goes_only_to_another_link(peer, failed):
    peer.send("q", ["not for me"])
    receiver = peer.receiver("q")
    peer.receive(receiver, 1)[0].settle(Delivery.MODIFIED, failed, undeliverable=True)
    peer.send("q", ["next"])
    assert bodies(peer.drain(receiver)) == ["next"]
    assert counts(peer.take_all("q")) == [("not for me", int(failed))]


def test_a_rejected_message_is_a_dead_letter_at_once(broker, peer):
    peer.send("q", ["bad"], properties={"colour": "red"})
    peer.receive(peer.receiver("q"), 1)[0].settle(Delivery.REJECTED)
    [dead] = peer.receive(peer.receiver("DLQ.q"), 1)
    assert counts([dead]) == [("bad", 0)]
    assert dead.properties == {"colour": "red", "_AMQ_ORIG_ADDRESS": "q", "_AMQ_ORIG_QUEUE": "q"}
    assert broker.queue("q")["message_count"] == 0


def test_failures_use_up_the_attempts(broker, peer):
    broker.set("q", {"max-delivery-attempts": 3})
    peer.send("q", ["poison"])
    receiver = peer.receiver("q")
    for _ in range(3):
        peer.receive(receiver, 1)[0].settle(Delivery.MODIFIED, failed=True)
    assert bodies(peer.receive(peer.receiver("DLQ.q"), 1)) == ["poison"]
    assert peer.drain(receiver) == []


def test_presettled_sends_go_on_past_the_first_credit(broker, peer):
    sender = peer.sender("q", AtMostOnce())
    count = sender.credit + 500
    submit(sender, numbered(count))
    peer.wait("all to arrive", lambda: broker.queue("q")["message_count"] == count)
    assert bodies(peer.take_all("q")) == numbered(count)


def test_presettled_deliveries_need_no_outcome(broker, peer):
    peer.send("q", numbered(5))
    receiver = peer.receiver("q", AtMostOnce(), credit=3)
    assert all(message.delivery.settled for message in peer.receive(receiver, 3))
    peer.close(receiver)
    assert counts(peer.take_all("q")) == [("3", 0), ("4", 0)]


def test_a_receiver_that_settles_second_hears_the_broker_settle_first(broker, peer):
    peer.send("q", numbered(3))
    receiver = peer.receiver("q", Setup(rcv_settle_mode=Link.RCV_SECOND))
    assert receiver.remote_rcv_settle_mode == Link.RCV_SECOND
    first, second, third = (message.delivery for message in peer.receive(receiver, 3))
    first.update(Delivery.ACCEPTED)
    third.update(Delivery.RELEASED)
    assert peer.outcomes([first, third]) == [Delivery.ACCEPTED, Delivery.RELEASED]
    assert not second.settled
    assert counts(peer.receive(receiver, 1)) == [("2", 0)]
    assert broker.queue("q")["message_count"] == 2


@pytest.mark.parametrize("ending", ["detach", "link", "session", "connection"])
def test_leaving_cleanly_changes_no_count(broker, dial, peer, ending):
    broker.set("q", {"max-delivery-attempts": 1})
    peer.send("q", numbered(3))
    receiver = peer.receiver("q")
    peer.receive(receiver, 3)
    if ending == "detach":
        peer.detach(receiver)
    else:
        peer.close(receiver if ending == "link" else getattr(receiver, ending))
    assert counts(dial().take_all("q")) == [("0", 0), ("1", 0), ("2", 0)]


def test_a_dropped_socket_marks_all_redelivered_and_costs_only_the_oldest_an_attempt(broker, dial, peer):
    broker.set("q", {"max-delivery-attempts": 2})
    peer.send("q", numbered(3))
    for is_redelivered in (False, True):
        crashing = dial()
        held = crashing.receive(crashing.receiver("q"), 3)
        assert [message.delivery_count > 0 for message in held] == [is_redelivered] * 3
        crashing.drop()
        peer.wait("the consumer to go", lambda: broker.queue("q")["consumer_count"] == 0)
    assert bodies(peer.receive(peer.receiver("DLQ.q"), 1)) == ["0"]
    assert bodies(peer.take_all("q")) == ["1", "2"]
