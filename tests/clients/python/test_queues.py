import random

import pytest

from broker import wait_until
from client import numbered

since_1_1 = pytest.mark.parametrize("version", ["1.1", "1.2"])


def test_messages_sent_before_anyone_subscribes_arrive_in_order(connect, version):
    connect().send("/queue/orders", numbered(500), content_type="text/plain", colour="red")
    consumer = connect()
    consumer.subscribe("/queue/orders")
    messages = consumer.receive(500)

    assert consumer.connected.headers.get("version", "1.0") == version
    assert [message.body for message in messages] == numbered(500)
    expected = {"destination": "/queue/orders", "content-type": "text/plain", "colour": "red"}
    assert expected.items() <= messages[0].headers.items()


def test_competing_consumers_share_the_messages(connect):
    consumers = [connect(), connect()]
    for consumer in consumers:
        consumer.subscribe("/queue/jobs", ack="client", headers={"prefetch-count": "50"})
    connect().send("/queue/jobs", numbered(100))
    assert sorted(consumers[0].bodies(50) + consumers[1].bodies(50), key=int) == numbered(100)


def test_a_client_ack_covers_earlier_messages_and_the_rest_are_redelivered(connect):
    first = connect()
    first.send("/queue/q", numbered(5))
    first.subscribe("/queue/q", ack="client")
    first.answer("ack", first.receive(5)[2])
    first.disconnect()

    second = connect()
    second.subscribe("/queue/q")
    assert [(m.body, m.headers["redelivered"]) for m in second.receive(2)] == [("3", "true"), ("4", "true")]
    second.assert_nothing_more_from("/queue/q")


@since_1_1
def test_a_nacked_message_returns_and_is_dead_lettered_in_the_end(broker, connect):
    broker.set("q", {"max-delivery-attempts": 2})
    client = connect()
    client.send("/queue/q", ["poison"])
    client.subscribe("/queue/q", ack="client-individual")
    for count in ("1", "2"):
        [message] = client.receive(1)
        assert message.headers["JMSXDeliveryCount"] == count
        client.answer("nack", message)

    client.subscribe("/queue/DLQ.q")
    [dead] = client.receive(1)
    assert (dead.body, dead.headers["_AMQ_ORIG_ADDRESS"]) == ("poison", "q")


@since_1_1
def test_special_characters_in_headers_survive(connect):
    client = connect()
    client.subscribe("/queue/q")
    client.send("/queue/q", ["grüße"], note="a:b\nc\\d é")
    [message] = client.receive(1)
    assert (message.body, message.headers["note"]) == ("grüße", "a:b\nc\\d é")


@pytest.mark.parametrize("size", [1000, 1_000_000])
def test_a_binary_body_arrives_unchanged(connect, size):
    body = random.Random(size).randbytes(size)
    client = connect(auto_decode=False)
    client.subscribe("/queue/q")
    client.send("/queue/q", [body])
    assert client.bodies(1) == [body]


def test_after_a_kill_confirmed_messages_remain_and_acknowledged_ones_do_not(broker, connect):
    client = connect()
    client.send("/queue/q", numbered(200))
    client.subscribe("/queue/q", ack="client")
    client.answer("ack", client.receive(50)[-1])
    broker.kill()
    wait_until("the client to notice", lambda: client.disconnected)
    broker.start()

    client = connect()
    client.subscribe("/queue/q")
    assert client.bodies(150) == numbered(200)[50:]
    client.assert_nothing_more_from("/queue/q")
