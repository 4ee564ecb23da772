import pytest
from proton import Terminus, symbol
from proton.reactor import Copy, DurableSubscription, LinkOption, Selector

from amqp import Setup, Topic, bodies, counts, submit
from client import numbered

NOT_FOUND = ("amqp:not-found", "not-found", False)


class NullSource(LinkOption):
    def apply(self, link):
        link.source.type = Terminus.UNSPECIFIED


class DynamicTarget(LinkOption):
    def apply(self, link):
        link.target.dynamic = True


def test_credit_bounds_what_is_delivered(broker, peer):
    peer.send("q", numbered(10))
    receiver = peer.receiver("q", credit=0)
    for credit, total in [(0, 0), (1, 1), (4, 5)]:
        receiver.flow(credit)
        peer.wait("deliveries", lambda: not receiver.credit)
        peer.sync()
        assert (bodies(receiver.inbox), broker.queue("q")["delivering_count"]) == (numbered(total), total)


def test_credit_can_be_taken_back(peer):
    receiver = peer.receiver("q", credit=10)
    peer.sync()
    receiver.flow(-8)
    peer.send("q", numbered(5))
    assert counts(peer.take_all("q")) == [("2", 0), ("3", 0), ("4", 0)]
    assert bodies(receiver.inbox) == ["0", "1"]


@pytest.mark.parametrize(("waiting", "credit"), [(0, 1), (3, 10), (3, 3), (10, 3)])
def test_a_drain_sends_what_there_is_and_uses_up_the_credit(peer, waiting, credit):
    receiver, sender = peer.receiver("q", credit=0), peer.sender("q")
    peer.expect_accepted(submit(sender, numbered(waiting)))
    drained = bodies(peer.drain(receiver, credit))
    assert (drained, receiver.credit) == (numbered(min(waiting, credit)), 0)
    peer.expect_accepted(submit(sender, ["later"]))
    assert not receiver.inbox
    receiver.flow(100)
    assert drained + bodies(peer.receive(receiver, waiting + 1 - len(drained))) == [*numbered(waiting), "later"]


def test_a_drain_waits_for_paged_messages(broker, peer):
    broker.set("q", {"max-size-bytes": "64KiB"})
    peer.send("q", numbered(900, size=1000))
    peer.wait("paging", lambda: broker.address("q")["paged_messages"] > 800)
    assert bodies(peer.take_all("q")) == numbered(900, size=1000)


def test_an_anonymous_link_routes_each_message_and_outlives_a_refusal(peer):
    subscriber, relay = peer.receiver("news", Topic()), peer.sender(None)
    assert peer.rejection(*submit(relay, ["nowhere"])) == NOT_FOUND
    peer.expect_accepted([submit(relay, [to], address=to)[0] for to in ("a", "b", "/topic/news", "/queue/a")])
    assert bodies(peer.take_all("a")) == ["a", "/queue/a"]
    assert bodies(peer.take_all("b")) == ["b"]
    assert bodies(peer.drain(subscriber)) == ["/topic/news"]


def test_a_dynamic_source_lasts_as_long_as_its_link(dial, peer):
    receiver, other = peer.receiver(None, dynamic=True), dial()
    address = receiver.remote_source.address
    assert address != peer.receiver(None, dynamic=True).remote_source.address
    sender = other.sender(address)
    other.expect_accepted(submit(sender, ["reply"]))
    assert bodies(peer.receive(receiver, 1)) == ["reply"]
    peer.close(receiver)
    assert other.rejection(*submit(sender, ["too late"])) == NOT_FOUND
    assert other.refusal(other.sender(address)) == NOT_FOUND


def test_a_dynamic_target_lasts_as_long_as_its_link(peer):
    sender = peer.sender(None, DynamicTarget())
    address = sender.remote_target.address
    peer.expect_accepted(submit(sender, ["note"]))
    assert bodies(peer.take_all(address)) == ["note"]
    peer.close(sender)
    assert peer.refusal(peer.receiver(address)) == NOT_FOUND


def test_a_selector_leaves_the_rest(peer):
    for weight in range(4):
        peer.send("q", [weight], properties={"weight": weight, "colour": "red" if weight % 2 else "blue"})
    assert bodies(peer.take_all("q", Selector("colour = 'red' AND weight > 1"))) == [3]
    assert bodies(peer.take_all("q")) == [0, 1, 2]


def test_a_bad_selector_refuses_only_its_link(peer):
    receiver = peer.receiver("q", Selector("colour = "))
    assert peer.refusal(receiver) == ("amqp:invalid-field", "invalid-selector", False)
    assert receiver.remote_source.type == Terminus.UNSPECIFIED
    peer.send("q", ["goes on"])


def test_a_browser_takes_nothing(peer):
    peer.send("q", numbered(5))
    assert bodies(peer.take_all("q", Copy())) == numbered(5)
    assert counts(peer.take_all("q")) == [(body, 0) for body in numbered(5)]


@pytest.mark.parametrize("source", ["given", "null"])
def test_a_durable_subscription_collects_until_its_link_is_closed(broker, dial, source):
    options = [Topic(), DurableSubscription(), Selector("JMSPriority > 4")]
    first = dial(client_id="app")
    first.detach(first.receiver("news", *options, name="mine"))
    first.send("news", ["dull"], Topic())
    first.send("news", ["urgent"], Topic(), priority=9)
    broker.kill()
    broker.start()

    peer = dial(client_id="app")
    resumed = peer.receiver("news", *(options if source == "given" else [NullSource()]), name="mine")
    assert (resumed.remote_source.address, resumed.remote_source.durability) == ("news", Terminus.DELIVERIES)
    peer.send("news", ["dull"], Topic())
    assert bodies(peer.drain(resumed)) == ["urgent"]
    peer.close(resumed)
    peer.close(peer.connection)
    last = dial(client_id="app")
    assert last.refusal(last.receiver(None, NullSource(), name="mine")) == NOT_FOUND


def test_a_consumer_of_lower_priority_gets_only_the_overflow(peer):
    low = peer.receiver("q")
    high = peer.receiver("q", Setup(properties={symbol("priority"): 5}), credit=3)
    peer.send("q", numbered(5))
    assert (bodies(peer.receive(high, 3)), bodies(peer.drain(low))) == (numbered(3), ["3", "4"])
