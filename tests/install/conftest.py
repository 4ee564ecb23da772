import os
import shutil

import pytest

from container import Container, Network

# Other users must be able to read what the tests write.
os.umask(0o022)


@pytest.fixture
def new_network():
    made = []

    def make():
        made.append(Network())
        return made[-1]

    yield make
    for network in made:
        network.remove()


@pytest.fixture
def new_container(tmp_path, new_network):
    made = []

    def make(variables, **options):
        made.append(Container(tmp_path / str(len(made)), new_network(), variables, **options))
        return made[-1]

    yield make
    for container in made:
        container.kill()
        # pytest shows this only for a test that failed.
        print(container.log())
    shutil.rmtree(tmp_path)
