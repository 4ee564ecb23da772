"""What all brokers share: a folder, ports on loopback, and processes that can be paused."""

import os
import shutil
import signal
import socket
import time
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from ..processes import Command, Failure, Process
from ..workloads import Shape

HOST = "127.0.0.1"
BASE_PORT = int(os.environ.get("PEERS_BASE_PORT", "21000"))
HEAP = os.environ.get("PEERS_HEAP", "2G")
START_SECONDS = 180


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0


def request(method: str, port: int, path: str, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
    call = urllib.request.Request(f"http://{HOST}:{port}{path}", body or None, headers or {}, method=method)
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(call, timeout=60).close()


class Broker(ABC):
    title: ClassVar[str]
    #: Whether a durable message is on the disk before it is confirmed.
    syncs: ClassVar[bool] = True
    listeners: ClassVar[tuple[str, ...]]
    #: The first listener's distance from the base port. The others follow it.
    offset: ClassVar[int]
    #: How much of a JVM's warm-up it gets on each protocol.
    warmth: ClassVar[float] = 0.1
    warmup_flags: ClassVar[str] = ""
    #: False ends it after each measurement.
    is_reused: ClassVar[bool] = True

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = folder / "data"
        self.ports = {name: port for port, name in enumerate(self.listeners, BASE_PORT + self.offset)}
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
    def process(self) -> Process:
        return self.processes[-1]

    def spawn(self, command: Command, env: Mapping[str, str] | None = None) -> None:
        self.processes.append(Process(command, self.folder / f"{len(self.processes)}.log", env))

    def start(self) -> None:
        # Otherwise the load could go to a stranger's broker.
        for port in filter(is_listening, self.ports.values()):
            raise Failure(f"port {port} is taken; set PEERS_BASE_PORT")
        self.data.mkdir(parents=True)
        self.launch()
        deadline = time.monotonic() + START_SECONDS
        while not self.is_ready():
            if not self.process.is_alive() or time.monotonic() > deadline:
                raise Failure(f"{self.title} did not start: {self.process.output()[-2000:]}")
            time.sleep(0.05)

    def pause(self) -> None:
        """Keeps its timers and its unsynced writes out of the next broker's measurement."""
        self.process.wait_until_quiet(seconds=2)
        self.process.signal(signal.SIGSTOP)
        os.sync()

    def resume(self) -> None:
        self.process.signal(signal.SIGCONT)
        self.process.wait_until_quiet(seconds=2)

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
