"""Runs the programs in examples/ as their README does, each against a fresh broker."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from amqp import bodies
from broker import PATIENCE, wait_until

EXAMPLES = Path(__file__).parents[3] / "examples"
ORDERS = [f"order {number}" for number in range(5)]


class Program:
    def __init__(self, command, environment, log):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, env=environment, start_new_session=True
            )

    def output(self):
        return self._log.read_text()

    def lines(self, count):
        wait_until(f"{count} lines", lambda: self.output().count("\n") >= count or self.process.poll() is not None)
        return self.output().splitlines()

    def status(self):
        wait_until("the program to end", lambda: self.process.poll() is not None)
        return self.process.returncode


@pytest.fixture
def config():
    return (EXAMPLES / "spillway.toml").read_text()


@pytest.fixture(scope="module", params=["python", "java"])
def language(request):
    if request.param == "java":
        # This also checks the formatting, and fails on any warning.
        subprocess.run(["mvn", "-q", "-B", "-f", EXAMPLES / "java", "compile"], check=True)
    return request.param


@pytest.fixture
def start(language, broker, tmp_path):
    environment = os.environ | {
        "SPILLWAY_STOMP": f"127.0.0.1:{broker.stomp_port}",
        "SPILLWAY_AMQP": f"127.0.0.1:{broker.amqp_port}",
        "SPILLWAY_ADMIN": broker.admin,
        "CLASSPATH": f"{EXAMPLES}/java/target/classes:{EXAMPLES}/java/target/dependency/*",
        "no_proxy": "127.0.0.1",
    }
    programs = []

    def start(name, *arguments):
        command = {
            "python": [sys.executable, EXAMPLES / "python" / f"{name}.py"],
            "java": ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", name.title()],
        }[language]
        programs.append(Program([*command, *arguments], environment, tmp_path / f"output-{len(programs)}"))
        return programs[-1]

    yield start
    for program in programs:
        program.process.kill()
        program.process.wait()
        # pytest shows this only for a test that failed.
        print(program.output())


def test_the_producer_resumes_after_its_last_sequence(start, peer):
    for count, sent in ("3", ORDERS[:3]), ("5", ORDERS[3:]):
        producer = start("producer", count)
        assert producer.status() == 0
        assert producer.output().splitlines() == [f"sent {order}" for order in sent]
    assert bodies(peer.take_all("orders")) == ORDERS


def test_a_second_worker_fences_the_first_and_carries_on(start, broker, peer):
    invoices = [f"invoice for {order}" for order in ORDERS]
    committed = [f"committed {invoice}" for invoice in invoices]
    peer.send("orders", ORDERS[:3])
    first = start("worker")
    assert first.lines(3) == committed[:3]

    second = start("worker")
    assert first.status() == 1
    assert 'a newer connection has the transactional id "billing"' in first.output()
    peer.send("orders", ORDERS[3:])
    assert second.lines(2) == committed[3:]
    assert bodies(peer.take_all("invoices")) == invoices
    assert broker.queue("orders")["message_count"] == 0


def test_the_replay_shows_consumed_orders_and_then_new_ones(start, language, peer):
    # JMS has no way to read an offset.
    shown = ORDERS if language == "java" else [f"{offset}: {order}" for offset, order in enumerate(ORDERS)]
    peer.send("orders", ORDERS[:3])
    assert bodies(peer.take_all("orders")) == ORDERS[:3]

    replay = start("replay", "first")
    assert replay.lines(3) == shown[:3]
    peer.send("orders", ORDERS[3:])
    assert replay.lines(5) == shown
    assert bodies(peer.take_all("orders")) == ORDERS[3:]


def first_of_free_ports(count):
    """They lie below those that the kernel hands out."""
    for first in range(17100, 20000, count):
        with suppress(OSError), ExitStack() as held:
            for port in range(first, first + count):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
    raise AssertionError("no free ports")


def test_the_cluster_does_what_it_prints_and_leaves_nothing_after_ctrl_c(tmp_path):
    command = [EXAMPLES / "cluster", str(first_of_free_ports(12))]
    cluster = Program(command, os.environ | {"TMPDIR": str(tmp_path)}, tmp_path / "output")
    try:
        wait_until("its advice", lambda: "Ctrl-C" in cluster.output() or cluster.process.poll() is not None)
        pids = re.findall(r"pid (\d+)", cluster.output())
        assert len(pids) == 3, cluster.output()

        def run(verb):
            line = re.search(rf"^ +(.+ {verb} .+)$", cluster.output(), re.MULTILINE)[1]
            return subprocess.check_output(shlex.split(line), text=True, timeout=PATIENCE)

        run("send")
        assert run("receive") == "hello\n"
        assert "leader" in run("cluster status")

        os.killpg(cluster.process.pid, signal.SIGINT)
        assert cluster.status() == 0
        assert not [pid for pid in pids if Path("/proc", pid).exists()]
        assert [path.name for path in tmp_path.iterdir()] == ["output"]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(cluster.process.pid, signal.SIGKILL)
        cluster.process.wait()
