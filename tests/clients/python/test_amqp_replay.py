import pytest
from proton import Described, symbol, timestamp, ulong
from proton.reactor import Filter

from amqp import bodies


@pytest.fixture
def config():
    return '[address-settings.orders]\nretention-time = "1h"'


@pytest.fixture(autouse=True)
def history(peer):
    peer.send("orders", "abc")
    assert bodies(peer.take_all("orders")) == list("abc")


def from_offset(start):
    return Filter({symbol("from-offset"): start})


def offsets(messages):
    return [(message.instructions["x-opt-offset"], message.body) for message in messages]


@pytest.mark.parametrize(
    ("start", "first"),
    [
        ("first", 0),
        ("next", 3),
        ("1", 1),
        (ulong(2), 2),
        (Described(symbol("from-offset"), 2), 2),
        ("2001-01-01T00:00:00Z", 0),
        (timestamp(0), 0),
    ],
    ids=repr,
)
def test_the_filter_says_where_a_replay_starts(peer, start, first):
    replay = peer.receiver("orders", from_offset(start))
    peer.send("orders", "d")
    assert offsets(peer.drain(replay)) == list(enumerate("abcd"))[first:]
    assert bodies(peer.take_all("orders")) == ["d"]


def test_a_replay_ignores_priority(peer):
    peer.send("orders", "d", priority=9)
    assert offsets(peer.take_all("orders?from-offset=first")) == list(enumerate("abcd"))


@pytest.mark.parametrize(("address", "start"), [("orders", 4), ("unretained", "first")])
def test_a_start_that_is_not_retained_is_refused(peer, address, start):
    refused = peer.receiver(address, from_offset(start))
    assert peer.refusal(refused) == ("amqp:precondition-failed", "offset-out-of-range", False)
