from proton.reactor import AtMostOnce

from amqp import bodies, submit
from client import numbered

FULL = ("amqp:resource-limit-exceeded", "address-full", True)


def fill(broker, peer, policy):
    broker.set("full", {"address-full-policy": policy, "max-size-messages": 10})
    peer.send("full", numbered(10))


def assert_consuming_releases(peer, waiting):
    assert not any(delivery.settled for delivery in waiting)
    count = 10 + len(waiting)
    assert bodies(peer.receive(peer.receiver("full", AtMostOnce(), credit=count), count)) == numbered(count)
    peer.expect_accepted(waiting)


def test_page_accepts_everything(broker, peer):
    fill(broker, peer, "PAGE")
    peer.send("full", numbered(500)[10:])
    peer.wait("paging", lambda: broker.address("full")["paged_messages"] > 400)
    assert bodies(peer.take_all("full")) == numbered(500)


def test_block_takes_back_the_credit_of_that_link_alone(broker, peer):
    fill(broker, peer, "BLOCK")
    blocked, other = peer.sender("full"), peer.sender("other")
    waiting = submit(blocked, numbered(15)[10:])
    peer.wait("the credit to be taken back", lambda: blocked.credit <= 0)
    waiting += submit(blocked, numbered(30)[15:])
    peer.expect_accepted(submit(other, numbered(20)))
    assert broker.address("full")["blocked"]
    assert_consuming_releases(peer, waiting)
    peer.wait("new credit", lambda: blocked.credit > 0)


def test_block_on_an_anonymous_link_holds_up_only_the_full_address(broker, peer):
    fill(broker, peer, "BLOCK")
    relay = peer.sender(None)
    waiting = submit(relay, numbered(30)[10:], address="full")
    # More than the link's credit, so that it has to be renewed around those that wait.
    peer.expect_accepted(submit(relay, numbered(relay.credit + 100), address="other"))
    assert_consuming_releases(peer, waiting)


def test_a_blocked_link_can_be_closed(broker, peer):
    fill(broker, peer, "BLOCK")
    blocked = peer.sender("full")
    submit(blocked, ["waits"])
    peer.wait("the credit to be taken back", lambda: blocked.credit <= 0)
    peer.close(blocked)
    peer.close(peer.connection)
    assert broker.queue("full")["message_count"] == 10


def test_drop_accepts_everything_and_counts_what_it_discards(broker, peer):
    fill(broker, peer, "DROP")
    peer.send("full", numbered(15))
    assert broker.address("full")["dropped_count"] == 15
    assert bodies(peer.take_all("full")) == numbered(10)


def test_fail_rejects_and_the_link_goes_on(broker, peer):
    fill(broker, peer, "FAIL")
    sender = peer.sender("full")
    assert peer.rejection(*submit(sender, ["one too many"])) == FULL
    assert broker.address("full")["rejected_count"] == 1
    assert bodies(peer.take_all("full")) == numbered(10)
    peer.expect_accepted(submit(sender, ["room again"]))


def test_fail_closes_a_presettled_link_since_nothing_else_would_tell(broker, peer):
    fill(broker, peer, "FAIL")
    sender = peer.sender("full", AtMostOnce())
    submit(sender, ["one too many"])
    assert peer.refusal(sender) == FULL
