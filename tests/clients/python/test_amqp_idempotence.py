import pytest
from proton import symbol

from amqp import bodies, submit

OUT_OF_SEQUENCE = ("amqp:precondition-failed", "out-of-sequence", False)
FENCED = ("amqp:precondition-failed", "fenced", False)


def send(sender, body, sequence, epoch=0):
    numbering = {"producer-id": "shop", "producer-epoch": epoch, "producer-sequence": sequence}
    return submit(sender, [body], properties=numbering)[0]


def test_resends_after_a_crash_are_accepted_and_not_stored(broker, dial):
    peer = dial()
    sender = peer.sender("orders")
    peer.expect_accepted([send(sender, body, sequence) for sequence, body in enumerate("abc")])
    broker.kill()
    broker.start()

    peer = dial()
    sender = peer.sender("orders")
    peer.expect_accepted([send(sender, body, sequence) for sequence, body in enumerate("abcde")])
    assert bodies(peer.take_all("orders")) == list("abcde")
    assert broker.address("orders")["duplicate_count"] == 3


@pytest.mark.parametrize("sequence", [0, 3], ids=["an old number on a new body", "a gap"])
def test_a_send_out_of_sequence_is_told_the_expected_number(peer, sequence):
    sender = peer.sender("orders")
    peer.expect_accepted([send(sender, "a", 0), send(sender, "b", 1)])
    refused = send(sender, "c", sequence)
    assert peer.rejection(refused) == OUT_OF_SEQUENCE
    assert refused.remote.condition.info["expected-sequence"] == 2

    peer.expect_accepted([send(sender, "c", 2)])
    assert bodies(peer.take_all("orders")) == list("abc")


def test_a_higher_epoch_starts_again_and_fences_the_lower(peer):
    sender = peer.sender("orders")
    peer.expect_accepted([send(sender, "a", 0), send(sender, "b", 0, epoch=1)])
    assert peer.rejection(send(sender, "late", 1)) == FENCED
    assert bodies(peer.take_all("orders")) == list("ab")


def test_a_newer_connection_with_the_transactional_id_closes_the_older(dial):
    properties = {symbol("transactional-id"): "billing"}
    older = dial(properties=properties)
    older.send("orders", ["a"])
    older.receive(older.receiver("orders"), 1)

    newer = dial(properties=properties)
    assert older.refusal(older.connection) == ("amqp:unauthorized-access", "fenced", False)
    assert bodies(newer.take_all("orders")) == ["a"]
