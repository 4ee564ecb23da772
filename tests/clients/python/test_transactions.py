import pytest


def test_only_committed_sends_arrive_and_only_from_their_commit(connect):
    client = connect()
    client.subscribe("/queue/q")
    for transaction in ("kept", "aborted"):
        client.call("begin", transaction)
        client.send("/queue/q", [f"{transaction} 1", f"{transaction} 2"], transaction=transaction)
    client.send("/queue/q", ["plain"])
    client.call("abort", "aborted")
    client.call("commit", "kept")

    assert client.bodies(3) == ["plain", "kept 1", "kept 2"]
    client.assert_nothing_more_from("/queue/q")


@pytest.mark.parametrize(("ending", "counts"), [("commit", [0, 2]), ("abort", [1, 1]), (None, [1, 1])])
def test_an_ack_and_a_send_survive_a_kill_together_or_not_at_all(broker, connect, ending, counts):
    client = connect()
    client.send("/queue/in", ["order"])
    client.send("/queue/out", ["earlier invoice"])
    client.subscribe("/queue/in", ack="client")
    client.call("begin", "t")
    client.answer("ack", client.receive(1)[0], transaction="t")
    client.send("/queue/out", ["invoice"], transaction="t")
    if ending:
        client.call(ending, "t")
    broker.kill()
    broker.start()
    assert [broker.queue(name)["message_count"] for name in ("in", "out")] == counts
