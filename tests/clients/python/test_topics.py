from client import numbered

DURABLE = {"durable-subscription-name": "audit"}


def attach(connect):
    client = connect(headers={"client-id": "app"})
    client.subscribe("/topic/news", ack="client", headers=DURABLE)
    return client


def test_every_subscriber_gets_what_is_sent_after_it_subscribed(connect):
    producer, subscribers = connect(), [connect(), connect()]
    producer.send("/topic/news", ["too early"])
    for subscriber in subscribers:
        subscriber.subscribe("/topic/news")
    producer.send("/topic/news", numbered(100))
    assert [subscriber.bodies(100) for subscriber in subscribers] == [numbered(100)] * 2


def test_a_durable_subscription_collects_while_its_owner_is_away_and_survives_a_kill(broker, connect):
    attach(connect).disconnect()
    connect().send("/topic/news", numbered(100))
    broker.kill()
    broker.start()

    subscriber = attach(connect)
    messages = subscriber.receive(100)
    assert [message.body for message in messages] == numbered(100)
    subscriber.answer("ack", messages[-1])
    assert broker.queue("app.audit")["message_count"] == 0


def test_unsubscribing_by_name_deletes_a_durable_subscription(connect):
    subscriber = attach(connect)
    subscriber.call("unsubscribe", id="/topic/news", headers=DURABLE)
    subscriber.send("/topic/news", ["missed"])
    subscriber.disconnect()
    attach(connect).assert_nothing_more_from("/topic/news")
