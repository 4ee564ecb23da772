import random
import uuid

import pytest
from proton import Data, Described, Message, symbol, ulong

from amqp import bodies, stream, submit


def section(code, value):
    data = Data()
    data.put_object(Described(ulong(code), value))
    return data.encode()


def test_the_bare_message_passes_byte_for_byte(peer):
    bare = b"".join(
        [
            section(0x73, [uuid.uuid4(), b"user", "elsewhere", "subject", "/queue/replies", ulong(7), None, None]),
            # No encoder would choose these: a descriptor by name, and the long forms of a map, a string and a number.
            b"\x00\xa3\x1famqp:application-properties:map",
            bytes.fromhex("d1 0000000f 00000002 b1 00000001 6e 71 00000001"),
            section(0x75, b"first"),
            section(0x75, b"second"),
        ]
    )
    annotations, footer = section(0x72, {symbol("x-opt-kept"): 1}), section(0x78, {symbol("x-opt-sum"): 2})
    sender = peer.sender("q")
    delivery = stream(
        sender, section(0x70, [True]) + section(0x71, {symbol("x-opt-hop"): 1}) + annotations + bare + footer
    )
    sender.advance()
    peer.expect_accepted([delivery])
    [message] = peer.take_all("q")
    assert message.encoded.endswith(annotations + bare + footer)
    assert (message.durable, message.instructions) == (True, None)


@pytest.mark.parametrize("size", [400, 513, 100_000, 1_000_000])
def test_the_smallest_frames_carry_any_message(dial, size):
    peer, body = dial(max_frame_size=512), random.randbytes(size)
    peer.send("q", [body, b"small", body], inferred=True)
    before = peer.transport.frames_input
    assert bodies(peer.take_all("q")) == [body, b"small", body]
    assert peer.transport.frames_input - before > 2 * size // 512


def test_messages_of_several_megabytes_survive_a_kill(broker, dial, peer):
    sent = [random.randbytes(6 << 20), "aé€" * 500_000, {"key": "x" * (3 << 20)}, "small"]
    peer.send("q", sent, inferred=True)
    broker.kill()
    broker.start()
    assert bodies(dial().take_all("q")) == sent


def test_large_messages_of_two_links_may_interleave(peer):
    sent = {name: random.randbytes(1 << 20) for name in "ab"}
    senders = {peer.sender(name): section(0x75, body) for name, body in sent.items()}
    deliveries = [stream(sender, encoded[:600_000]) for sender, encoded in senders.items()]
    peer.sync()
    for sender, encoded in senders.items():
        sender.stream(encoded[600_000:])
        sender.advance()
    peer.expect_accepted(deliveries)
    assert {name: peer.take_all(name)[0].body for name in sent} == sent


@pytest.mark.parametrize("size", [100, 3 << 20])
def test_an_aborted_transfer_leaves_nothing(peer, size):
    sender = peer.sender("q")
    delivery = stream(sender, Message(bytes(size), durable=True, inferred=True).encode()[:-10])
    peer.wait("the start to be sent", lambda: not delivery.pending)
    delivery.abort()
    peer.expect_accepted(submit(sender, ["whole"]))
    assert bodies(peer.take_all("q")) == ["whole"]


@pytest.mark.parametrize("config", ["max-message-size = '1MiB'"])
def test_a_bad_message_is_rejected_and_its_link_goes_on(peer):
    sender = peer.sender("q")
    assert sender.remote_max_message_size == 1 << 20
    assert peer.rejection(*submit(sender, [bytes(2 << 20)])) == ("amqp:link:message-size-exceeded", "too-large", False)
    cut_short = stream(sender, section(0x77, "some text")[:-1])
    sender.advance()
    assert peer.rejection(cut_short) == ("amqp:decode-error", "malformed-frame", False)
    peer.expect_accepted(submit(sender, ["good"]))
    assert bodies(peer.take_all("q")) == ["good"]
