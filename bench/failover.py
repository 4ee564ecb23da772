#!/usr/bin/env python3
"""Measures how a cluster of three nodes on loopback bears the loss of one.

Usage: bench/failover.py [empty] [backlog] [load]. FAILOVER_SCALE=0.01 shrinks the backlog, the load and the repeats.
FAILOVER_SIZE is the size of the backlog's bodies. Three copies of five million take about 25 GB at 1KiB.
"""

import os
import secrets
import select
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from math import ceil
from pathlib import Path

from comparison.clients import qpid_jars
from comparison.install import compile_java
from comparison.processes import Process
from harness import SMALL_CACHE, Broker, broker, is_whole, run_named, wait_until

SCALE = float(os.environ.get("FAILOVER_SCALE", "1"))
SIZE = os.environ.get("FAILOVER_SIZE", "200")
BACKLOG, LOAD_SECONDS, REPEATS = ceil(5_000_000 * SCALE), ceil(20 * SCALE), ceil(3 * SCALE)
KILL_TARGET_MS, STOP_TARGET_MS = 2000, 500
PATIENCE_SECONDS = 300
NAMES = ("a", "b", "c")


class Cluster:
    def __init__(self, nodes: list[Broker], client: Process) -> None:
        self.nodes = nodes
        self.client = client

    def roles(self) -> list[Broker]:
        """The leader and then the others, once they have caught up."""
        wait_until(lambda: all(is_whole(node.api("cluster")) for node in self.nodes), PATIENCE_SECONDS)
        leader = NAMES.index(self.nodes[0].api("cluster")["leader"])
        return self.nodes[leader:] + self.nodes[:leader]

    def term(self) -> int:
        return max(int(node.api("cluster")["term"]) for node in self.nodes)

    def longest_gap(self, url: str = "") -> int:
        """In milliseconds, since the last call. A URL moves the client first."""
        questions, answers = self.client.child.stdin, self.client.child.stdout
        assert questions is not None
        assert answers is not None
        print(url, file=questions, flush=True)
        answer = answers.readline() if select.select([answers], [], [], PATIENCE_SECONDS)[0] else ""
        if not answer:
            raise RuntimeError(f"the client is not being confirmed: {self.client.output()}")
        return int(answer)

    def connect_client(self, nodes: list[Broker]) -> None:
        """It tries them in this order."""
        self.longest_gap(f"failover:({','.join(amqp_url(node) for node in nodes)})")


def amqp_url(node: Broker) -> str:
    return f"amqp://127.0.0.1:{node.ports['AMQP']}"


def log_of(node: Broker) -> str:
    return (node.folder / "log").read_text()


def free_address(host: str) -> str:
    with socket.create_server((host, 0)) as listener:
        return f"{host}:{listener.getsockname()[1]}"


@contextmanager
def cluster(config: str = "") -> Iterator[Cluster]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spillway-bench-")))
        (folder / "secret").write_text(secrets.token_hex())
        # Connections come from 127.0.0.1, so none can take the port of a node that is down.
        peers = "".join(f'nodes.{name}.peer = "{free_address("127.0.0.2")}"\n' for name in NAMES)
        config += f'[cluster]\nsecret-file = "{folder}/secret"\n{peers}'
        nodes = [stack.enter_context(broker(f'{config}node = "{name}"\n')) for name in NAMES]
        command = ["java", "-XX:+UseSerialGC", "-cp", compile_java("Gaps", qpid_jars(), folder), "Gaps"]
        client = Process(command, folder / "client.log", piped=True)
        stack.callback(client.kill)
        yield Cluster(nodes, client)


def lose_leader(running: Cluster, kill: bool, entrance: int) -> int:
    nodes = running.roles()
    running.connect_client(nodes[entrance:] + nodes[:entrance])
    nodes[0].stop(kill)
    gap = running.longest_gap()
    nodes[0].start()
    return gap


def gaps(running: Cluster) -> None:
    for kill, (entrance, place) in product((True, False), enumerate(("the leader", "a follower"))):
        found = [lose_leader(running, kill, entrance) for _ in range(REPEATS)]
        event, target = ("killed", KILL_TARGET_MS) if kill else ("stopped", STOP_TARGET_MS)
        outcome = "met" if max(found) <= target else "MISSED"
        print(f"leader {event}, client on {place}: gaps of {found} ms; {target} ms {outcome}", flush=True)


def rebuild(running: Cluster) -> None:
    leader, other, wiped = running.roles()
    term = running.term()
    wiped.stop()
    shutil.rmtree(wiped.folder / "data")
    running.connect_client([leader, other])
    seen, began = len(log_of(leader)), time.monotonic()
    wiped.start()
    wait_until(lambda: "the snapshot has arrived" in log_of(wiped), PATIENCE_SECONDS)
    arrived = time.monotonic() - began
    wait_until(lambda: "has caught up" in log_of(leader)[seen:], PATIENCE_SECONDS)
    print(
        f"a wiped node: {wiped.disk_megabytes()} MB on its disk after {arrived:.1f} s,",
        f"a vote after {time.monotonic() - began:.1f} s, in {wiped.peak_megabytes()} MB",
        f"(the leader {leader.peak_megabytes()} MB); the client's longest gap was {running.longest_gap()} ms,",
        f"with {running.term() - term} elections",
    )


def empty() -> None:
    with cluster() as running:
        gaps(running)


def backlog() -> None:
    with cluster(SMALL_CACHE) as running:
        leader = running.roles()[0]
        rate = leader.rate(f"--size {SIZE} --consumers 0 --count {BACKLOG}")
        paged = leader.api("addresses/perf")["paged_messages"]
        print(f"{BACKLOG} messages of size {SIZE} filled at {rate}/s; {paged} are paged", flush=True)
        gaps(running)
        rebuild(running)
        if (left := running.roles()[0].api("queues/perf")["message_count"]) != BACKLOG:
            raise RuntimeError(f"the backlog has {left} messages")


def load() -> None:
    with cluster() as running:
        leader = running.roles()[0]
        term = running.term()
        rate = leader.rate(f"--duration {LOAD_SECONDS}s")
        outcome = "met" if running.term() == term and "no longer leading" not in log_of(leader) else "MISSED"
        print(f"{LOAD_SECONDS} s at {rate}/s: from term {term} to term {running.term()}; no election {outcome}")


if __name__ == "__main__":
    run_named({"empty": empty, "backlog": backlog, "load": load})
