import pytest

from broker import wait_until


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_an_idle_connection_lives_on_heart_beats_alone(connect):
    # stomp.py hangs up after one and a half intervals of silence.
    client = connect(heartbeats=(1000, 1000))
    assert "0" not in client.connected.headers["heart-beat"].split(",")
    client.subscribe("/queue/q")
    wait_until("heart-beats", lambda: client.heart_beats >= 8 or client.disconnected)
    assert not client.disconnected
    client.assert_nothing_more_from("/queue/q")
