import pytest
from proton import SASL, Endpoint

from amqp import bodies
from broker import wait_until

IMPATIENT = "limits.amqp-idle-timeout = '1s'"


@pytest.mark.parametrize(("mechanism", "login"), [("PLAIN", {"user": "user", "password": "secret"}), ("ANONYMOUS", {})])
def test_sasl(dial, mechanism, login):
    peer = dial(allowed_mechs=mechanism, allow_insecure_mechs=True, **login)
    assert (peer.transport.sasl().mech, peer.transport.sasl().outcome) == (mechanism, SASL.OK)
    peer.send("q", ["hello"])
    assert bodies(peer.take_all("q")) == ["hello"]
    peer.close(peer.connection)


def test_no_sasl(dial):
    peer = dial(sasl_enabled=False)
    peer.send("q", ["hello"])
    assert bodies(peer.take_all("q")) == ["hello"]
    peer.close(peer.connection)


def test_the_broker_says_what_it_offers(peer):
    assert {"ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS"} <= set(peer.connection.remote_offered_capabilities)
    assert peer.connection.remote_properties["product"] == "Spillway"


@pytest.mark.parametrize("config", [IMPATIENT])
def test_an_idle_connection_lives_on_heart_beats_alone(dial):
    peer = dial(heartbeat=1)
    assert peer.transport.remote_idle_timeout == 0.5
    # Ten beats outlast the time that either side would wait for a silent peer.
    enough = peer.transport.frames_input + 10
    peer.wait("heart-beats", lambda: peer.transport.frames_input >= enough or peer.transport.closed)
    assert peer.connection.state == Endpoint.LOCAL_ACTIVE | Endpoint.REMOTE_ACTIVE
    peer.send("q", ["alive"])


@pytest.mark.parametrize("config", [IMPATIENT])
def test_silence_ends_only_a_connection_that_announced_a_time_out(broker, dial):
    quiet = dial()
    assert quiet.transport.remote_idle_timeout == 0
    kept = quiet.receiver("kept")
    hung = dial(heartbeat=60)
    hung.receiver("lost")
    # Proton sends nothing while its event loop is not served.
    wait_until("the time-out", lambda: broker.queue("lost")["consumer_count"] == 0)
    assert hung.refusal(hung.connection)[:2] == ("amqp:resource-limit-exceeded", "timed-out")
    quiet.send("kept", ["still here"])
    assert bodies(quiet.receive(kept, 1)) == ["still here"]
