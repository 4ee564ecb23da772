"""What all brokers share: a folder, ports on loopback, and processes that can be paused."""

import os
import shutil
import signal
import socket
import time
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from ..processes import Command, Failure, Process
from ..workloads import Shape

HOST = "127.0.0.1"
BASE_PORT = int(os.environ.get("PEERS_BASE_PORT", "21000"))
HEAP = os.environ.get("PEERS_HEAP", "2G")
START_SECONDS = 180
AGREE_SECONDS = 20


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0


def request(method: str, port: int, path: str, body: bytes = b"", headers: dict[str, str] | None = None) -> bytes:
    call = urllib.request.Request(f"http://{HOST}:{port}{path}", body or None, headers or {}, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(call, timeout=60) as response:
        answer: bytes = response.read()
    return answer


def insist(attempt: Callable[[], object]) -> None:
    """Repeats it until it does not fail, since a cluster takes a moment to agree."""
    deadline = time.monotonic() + AGREE_SECONDS
    while True:
        try:
            attempt()
            return
        except Failure:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


class Broker(ABC):
    title: ClassVar[str]
    #: Tells it from the same product on one node.
    layout: ClassVar[str] = ""
    #: How many nodes it has.
    size: ClassVar[int] = 1
    #: Whether a durable message is on the disk before it is confirmed.
    syncs: ClassVar[bool] = True
    listeners: ClassVar[tuple[str, ...]]
    #: The first listener's distance from the base port. The others follow it, node after node.
    offset: ClassVar[int]
    #: How much of a JVM's warm-up it gets on each protocol.
    warmth: ClassVar[float] = 0.1
    warmup_flags: ClassVar[str] = ""
    #: False ends it after each measurement.
    is_reused: ClassVar[bool] = True

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = folder / "data"
        firsts = (BASE_PORT + self.offset + node * len(self.listeners) for node in range(self.size))
        self.node_ports = [{name: port for port, name in enumerate(self.listeners, first)} for first in firsts]
        #: Of the node that the clients use.
        self.ports = self.node_ports[0]
        self.processes: list[Process] = []

    @classmethod
    @abstractmethod
    def install(cls) -> str:
        """Returns the version."""

    @abstractmethod
    def launch(self) -> None:
        """Writes the configuration, and spawns the broker after any process that it needs."""

    def is_ready(self) -> bool:
        return all(is_listening(port) for port in self.ports.values())

    def url(self, protocol: str) -> str:
        scheme = "amqp" if protocol == "jms" else protocol
        return f"{scheme}://{HOST}:{self.ports[scheme]}"

    @contextmanager
    def destination(self, name: str, shape: Shape) -> Iterator[str]:
        """Yields an address that is ready for use."""
        yield f"/{'topic' if shape.topic else 'queue'}/{name}"

    @contextmanager
    def compacting(self) -> Iterator[None]:
        """The peers compact when they see fit."""
        yield

    @property
    def nodes(self) -> list[Process]:
        return self.processes[-self.size :]

    def is_alive(self) -> bool:
        return all(node.is_alive() for node in self.nodes)

    def cpu_seconds(self) -> float:
        return sum(node.cpu_seconds() for node in self.nodes)

    def peak_bytes(self) -> int:
        return sum(node.peak_bytes() for node in self.nodes)

    def spawn(self, command: Command, env: Mapping[str, str] | None = None) -> None:
        self.processes.append(Process(command, self.folder / f"{len(self.processes)}.log", env))

    def start(self) -> None:
        # Otherwise the load could go to a stranger's broker.
        for port in filter(is_listening, (port for ports in self.node_ports for port in ports.values())):
            raise Failure(f"port {port} is taken; set PEERS_BASE_PORT")
        self.data.mkdir(parents=True)
        self.launch()
        deadline = time.monotonic() + START_SECONDS
        while not self.is_ready():
            if not self.is_alive() or time.monotonic() > deadline:
                output = min(self.nodes, key=Process.is_alive).output()
                raise Failure(f"{self.title} did not start: {output[-2000:]}")
            time.sleep(0.05)

    def pause(self) -> None:
        """Keeps its timers and its unsynced writes out of the next broker's measurement."""
        for node in self.nodes:
            node.wait_until_quiet(seconds=2)
        # The nodes of a cluster would take each other for dead, so they are left to idle.
        if self.size == 1:
            self.nodes[0].signal(signal.SIGSTOP)
        os.sync()

    def resume(self) -> None:
        for node in self.nodes:
            node.signal(signal.SIGCONT)
            node.wait_until_quiet(seconds=2)

    def evict_from_page_cache(self) -> None:
        os.sync()
        for path in self.data.rglob("*"):
            try:
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            except (FileNotFoundError, IsADirectoryError):
                continue

    def remove(self) -> None:
        for process in reversed(self.processes):
            process.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
