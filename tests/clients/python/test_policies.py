from broker import wait_until
from client import numbered


def limit(broker, policy):
    broker.set("full.#", {"address-full-policy": policy, "max-size-messages": 10})


def assert_holds(connect, bodies):
    consumer = connect()
    consumer.subscribe("/queue/full", ack="client")
    messages = consumer.receive(len(bodies))
    assert [message.body for message in messages] == bodies
    consumer.answer("ack", messages[-1])
    consumer.assert_nothing_more_from("/queue/full")


def test_page_takes_everything_and_keeps_it_through_a_kill(broker, connect):
    broker.set("full", {"address-full-policy": "PAGE", "max-size-bytes": "64KiB"})
    connect().send("/queue/full", numbered(900, size=1000))
    wait_until("paging", lambda: broker.address("full")["paged_messages"] > 800)
    broker.kill()
    broker.start()
    assert_holds(connect, numbered(900, size=1000))


def test_block_withholds_receipts_until_a_consumer_makes_room(broker, connect):
    limit(broker, "BLOCK")
    producer, consumer = connect(), connect()
    producer.send("/queue/full", numbered(10))
    receipts = [producer.submit("send", "/queue/full", body) for body in numbered(30)[10:]]
    consumer.send("/queue/other", ["not held up"])
    assert broker.address("full")["blocked"]
    assert not producer.has_reply()

    consumer.subscribe("/queue/full")
    assert consumer.bodies(30) == numbered(30)
    for receipt in receipts:
        producer.expect_receipt(receipt)


def test_raising_the_limit_releases_a_blocked_producer(broker, connect):
    limit(broker, "BLOCK")
    producer = connect()
    producer.send("/queue/full", numbered(10))
    receipt = producer.submit("send", "/queue/full", "10")
    broker.set("full", {"max-size-messages": 100})
    producer.expect_receipt(receipt)
    assert_holds(connect, numbered(11))


def test_drop_confirms_everything_and_counts_what_it_discards(broker, connect):
    limit(broker, "DROP")
    connect().send("/queue/full", numbered(25))
    assert broker.address("full")["dropped_count"] == 15
    assert_holds(connect, numbered(10))


def test_fail_answers_with_an_error_and_closes(broker, connect):
    limit(broker, "FAIL")
    producer = connect()
    producer.send("/queue/full", numbered(10))
    receipt = producer.submit("send", "/queue/full", "one too many")
    error = producer.reply()
    assert (error.cmd, error.headers["receipt-id"], error.headers["error-code"]) == ("ERROR", receipt, "address-full")
    wait_until("the connection to close", lambda: producer.disconnected)

    assert broker.address("full")["rejected_count"] == 1
    assert_holds(connect, numbered(10))
