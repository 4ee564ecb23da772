"""Messages between stomp.py and Qpid Proton."""

import random
import time
import uuid

import pytest
from proton import Data, Described, byte, int32, symbol, ulong

from amqp import Topic, bodies
from client import Client

REPLY_KIND = symbol("x-opt-jms-reply-to")
BODIES = {
    "text": "grüße 🌊",
    "no text": "",
    "large text": "aé€" * 500_000,
    "bytes": b"\x00\xff\n\x00",
    "bytes that could be text": b"plain",
    "large bytes": random.randbytes(5 << 20),
}
DESTINATIONS = [("/queue/r", "r", 0), ("/topic/r", "r", 1), ("r", "r", None)]


@pytest.fixture
def stomp(broker):
    """Subscribed to the queue `to.stomp`. It neither decodes bodies nor adds `content-length`."""
    client = Client(broker.stomp_port, "1.2", auto_decode=False, auto_content_length=False)
    client.subscribe("/queue/to.stomp")
    return client


@pytest.fixture
def to_stomp(peer, stomp):
    def cross(body, **fields):
        peer.send("to.stomp", [body], **fields)
        return stomp.receive(1)[0]

    return cross


@pytest.fixture
def to_amqp(peer, stomp):
    def cross(body, headers):
        stomp.send("/queue/to.amqp", [body], headers=headers)
        [message] = peer.take_all("to.amqp")
        return message

    return cross


@pytest.mark.parametrize("kind", BODIES)
def test_a_body_from_stomp_keeps_its_kind(to_amqp, kind):
    body = BODIES[kind]
    is_bytes = isinstance(body, bytes)
    message = to_amqp(body, {"content-length": len(body)} if is_bytes else {})
    # Proton's `inferred` tells a data section from a value.
    assert (message.body, message.inferred) == (body, is_bytes)


@pytest.mark.parametrize("kind", BODIES)
def test_a_body_from_amqp_keeps_its_kind(to_stomp, kind):
    body = BODIES[kind]
    is_bytes = isinstance(body, bytes)
    frame = to_stomp(body, inferred=True)
    assert frame.body == (body if is_bytes else body.encode())
    assert "amqp-body" not in frame.headers
    # Large text has a length too, since it is passed on before it is known to hold no NUL.
    assert ("content-length" in frame.headers) == (is_bytes or kind == "large text")


@pytest.mark.parametrize(("body", "expected"), [("a\0b", b"a\0b"), (b"\0\1", b"\0\1")], ids=["text", "binary"])
def test_a_value_with_a_nul_reaches_stomp_whole(to_stomp, body, expected):
    assert to_stomp(body).body == expected


@pytest.mark.parametrize(
    ("body", "code"),
    [({"n": 1, "s": "x"}, 0x77), ([1, "two", None], 0x76), ({"large": "x" * (2 << 20)}, 0x77)],
    ids=["map", "sequence", "large map"],
)
def test_other_bodies_reach_stomp_as_encoded_sections(to_stomp, body, code):
    frame, data = to_stomp(body, inferred=True), Data()
    assert frame.headers["amqp-body"] == "sections"
    assert data.decode(frame.body) == len(frame.body)
    assert data.get_object() == Described(ulong(code), body)


def test_headers_become_fields_and_properties(to_amqp):
    expires = int(time.time()) + 3600
    headers = {"priority": 7, "expires": expires * 1000, "JMSXGroupID": "g", "correlation-id": "c", "type": "order"}
    message = to_amqp("{}", headers | {"content-type": "application/json", "colour": "grün:\n", "weight": 3})
    assert (message.durable, message.priority, message.expiry_time) == (True, 7, expires)
    assert 3500 < message.ttl <= 3600
    assert (message.group_id, message.correlation_id, message.subject) == ("g", "c", "order")
    assert (message.content_type, message.properties) == ("application/json", {"colour": "grün:\n", "weight": "3"})
    plain = to_amqp("", {"persistent": "false"})
    assert (plain.durable, plain.priority, plain.expiry_time, plain.ttl) == (False, 4, 0, 0)


def test_fields_and_properties_become_headers(to_stomp):
    expires = int(time.time()) + 3600
    fields = {"priority": 7, "expiry_time": expires, "group_id": "g", "correlation_id": "c", "subject": "order"}
    properties = {"colour": "grün:\n", "weight": int32(3), "ratio": 0.5, "urgent": True}
    frame = to_stomp("{}", **fields, id="m", content_type="application/json", properties=properties)
    expected = {"persistent": "true", "priority": "7", "expires": f"{expires}000", "JMSXGroupID": "g", "type": "order"}
    expected |= {"correlation-id": "c", "amqp-message-id": "m", "content-type": "application/json"}
    expected |= {"colour": "grün:\n", "weight": "3", "ratio": "0.5", "urgent": "true"}
    assert {name: frame.headers.get(name) for name in expected} == expected


def test_a_time_to_live_becomes_an_expiry_time(to_stomp):
    headers = to_stomp("", ttl=3600, durable=False).headers
    assert (int(headers["expires"]) - int(headers["timestamp"]), headers["persistent"]) == (3_600_000, "false")


def test_a_typed_correlation_id_is_spelled_as_in_jms(to_stomp):
    identity = uuid.uuid4()
    assert to_stomp("", correlation_id=identity).headers["correlation-id"] == f"ID:AMQP_UUID:{identity}"


@pytest.mark.parametrize(("destination", "address", "kind"), DESTINATIONS)
def test_reply_to_trades_its_prefix_for_an_annotation(to_amqp, to_stomp, destination, address, kind):
    annotations = {} if kind is None else {REPLY_KIND: byte(kind)}
    message = to_amqp("", {"reply-to": destination})
    assert (message.reply_to, (message.annotations or {}).get(REPLY_KIND)) == (address, kind)
    assert to_stomp("", reply_to=address, annotations=annotations).headers["reply-to"] == destination


def test_amqp_answers_a_request_from_stomp(peer, stomp, to_amqp):
    stomp.subscribe("/temp-queue/replies")
    request = to_amqp("ping", {"reply-to": "/temp-queue/replies", "correlation-id": "17"})
    assert (request.annotations[REPLY_KIND], request.reply_to[0]) == (2, "$")
    peer.send(request.reply_to, ["pong"], correlation_id=request.correlation_id)
    [reply] = stomp.receive(1)
    assert (reply.body, reply.headers["correlation-id"]) == (b"pong", "17")


@pytest.mark.parametrize(("annotations", "prefix"), [({REPLY_KIND: byte(2)}, "/temp-queue/"), ({}, "")])
def test_stomp_answers_a_request_from_amqp(peer, stomp, to_stomp, annotations, prefix):
    replies = peer.receiver(None, dynamic=True)
    address = replies.remote_source.address
    request = to_stomp("ping", reply_to=address, correlation_id="17", annotations=annotations).headers
    assert request["reply-to"] == prefix + address
    stomp.send(request["reply-to"], ["pong"], headers={"correlation-id": request["correlation-id"]})
    [reply] = peer.receive(replies, 1)
    assert (reply.body, reply.correlation_id) == ("pong", "17")


def test_one_topic_serves_both_protocols(peer, stomp):
    stomp.subscribe("/topic/news")
    subscriber = peer.receiver("news", Topic())
    stomp.send("/topic/news", ["from STOMP"])
    peer.send("news", ["from AMQP"], Topic())
    assert stomp.bodies(2) == [b"from STOMP", b"from AMQP"]
    assert bodies(peer.drain(subscriber)) == ["from STOMP", "from AMQP"]
