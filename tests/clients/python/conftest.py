import shutil

import pytest
from proton.reactor import Container

from amqp import Peer
from broker import Broker
from client import CONNECTIONS, Client


@pytest.fixture
def config():
    """The configuration file. A test sets it by a parameter of this name."""
    return ""


@pytest.fixture
def broker(tmp_path, config):
    broker = Broker(tmp_path, config)
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()
        # pytest shows this only for a test that failed.
        print(broker.log())
        shutil.rmtree(tmp_path)


@pytest.fixture(params=CONNECTIONS)
def version(request):
    return request.param


@pytest.fixture
def connect(broker, version):
    """Opens connections. A test that uses it runs once for each protocol version."""
    return lambda **options: Client(broker.stomp_port, version, **options)


@pytest.fixture
def dial(broker):
    """Opens AMQP connections. They share one event loop, so waiting on any serves them all."""
    container = Container()
    container.timeout = 0.005
    container.start()
    # Without this, the loop would end with its first connection.
    container.schedule(3600, None)
    return lambda **options: Peer(container, broker.amqp_port, **options)


@pytest.fixture
def peer(dial):
    return dial()
