import shutil

import pytest

from broker import Broker
from client import CONNECTIONS, Client


@pytest.fixture
def broker(tmp_path):
    broker = Broker(tmp_path)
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
