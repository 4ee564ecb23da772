"""stomp.py over TLS, with users and permissions."""

import subprocess
from pathlib import Path

import pytest
from stomp.exception import ConnectFailedException

from client import Client

OPEN = "/queue/open.q"


@pytest.fixture
def version():
    return "1.2"


@pytest.fixture
def config(tmp_path):
    return subprocess.check_output([Path(__file__).parent.parent / "secure", tmp_path], text=True)


@pytest.fixture
def log_in(broker, version, tmp_path):
    def log_in(login=("ann", "secret"), **files):
        files = {option: str(tmp_path / name) for option, name in {"ca_certs": "ca.pem", **files}.items()}
        return Client(broker.stomp_port, version, login=login, tls=files)

    return log_in


@pytest.mark.parametrize(
    "how", [{}, {"login": (), "cert_file": "ann.pem", "key_file": "ann.key"}], ids=["password", "certificate"]
)
def test_a_user_sends_and_receives(log_in, how):
    client, bodies = log_in(**how), ["small", "large" * 100_000]
    client.send(OPEN, bodies)
    client.subscribe(OPEN)
    assert client.bodies(2) == bodies


@pytest.mark.parametrize("login", [("ann", "wrong"), ()], ids=["wrong", "none"])
def test_a_bad_login_fails_the_connect(log_in, login):
    with pytest.raises(ConnectFailedException):
        log_in(login)


@pytest.mark.parametrize(("method", "permission"), [("send", "send"), ("subscribe", "consume")])
def test_a_denial_names_the_permission(log_in, method, permission):
    client = log_in()
    client.submit(method, "/queue/closed", "body or id")
    assert_denied(client, permission)


def test_a_permission_that_is_removed_ends_its_consumer(log_in, broker, config):
    client = log_in()
    client.subscribe(OPEN)
    broker.reload(config.replace('consume = ["app"]', ""))
    assert_denied(client, "consume")


def assert_denied(client, permission):
    error = client.reply()
    assert (error.cmd, error.headers["error-code"]) == ("ERROR", "not-allowed")
    assert f"lacks the permission {permission}" in error.headers["message"]
