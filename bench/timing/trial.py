"""One size of input, the means to put it through a broker, and the figures that result."""

import random
import resource
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from harness import BINARY, THROUGHPUT, Broker, dial, report_of, start_perf

WORDS = [
    "order",
    "shipped",
    "Zürich",
    "naïve",
    "東京",
    "€12.50",
    '"quoted"',
    "a<b&c",
    "back\\slash",
    "2027-01-31",
    "ok",
]


@cache
def texts(size: int) -> list[bytes]:
    """Lines of UTF-8, all of that size."""
    choose = random.Random(size).choices
    lines = (" ".join(choose(WORDS, k=size // 3)).encode()[:size] for _ in range(100))
    return [line.decode(errors="ignore").encode().ljust(size) for line in lines]


@dataclass
class Figure:
    """For one item. CPU times are in microseconds."""

    rate: float
    broker_cpu: float
    command_cpu: float


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass
class Trial:
    keys: Path
    tls: str
    messages: int = 20_000
    queues: int = 300
    size: int = 700
    header_count: int = 5
    figures: dict[tuple[str, str], Figure] = field(default_factory=dict)

    @property
    def headers(self) -> dict[str, str]:
        return {f"field{n}": f"value-{n * 7919}" for n in range(self.header_count)}

    @property
    def header_flags(self) -> str:
        return " ".join(f"-H {name}:{value}" for name, value in self.headers.items())

    @property
    def selector(self) -> str:
        """Matches all, by the last header. It has no spaces, so it can stand among flags."""
        return "{}='{}'".format(*self.headers.popitem())

    def scaled(self, messages: int) -> "Trial":
        return replace(self, messages=messages)

    def bodies(self) -> list[bytes]:
        return texts(self.size) * (self.messages // 100)

    @contextmanager
    def timed(self, job: str, through: str, running: Broker | None, items: int = 0) -> Iterator[None]:
        """The CPU time of a command counts only if it is the interface."""

        def clocks() -> tuple[float, float, float]:
            return time.monotonic(), running.cpu_seconds() if running else 0, children_cpu() if "CLI" in through else 0

        before = clocks()
        yield
        seconds, own, command = (
            (end - start) / (items or self.messages) for start, end in zip(before, clocks(), strict=True)
        )
        self.figures[job, through] = Figure(1 / seconds, own * 1e6, command * 1e6)

    def perf(self, url: str, flags: str = "") -> None:
        load = f"--count {self.messages} --size {self.size} {self.header_flags} {THROUGHPUT} --timeout 60s"
        report_of(start_perf(url, f"{load} --ca-file {self.keys}/ca.pem {flags}"))

    def sends(self, own: Callable[[int], str] = lambda _: "destination:/queue/q\n") -> list[bytes]:
        """STOMP frames of text, each with its `own` headers too. The last asks for a receipt."""
        common = "".join(f"{name}:{value}\n" for name, value in self.headers.items()).encode()
        frames = [b"SEND\n%b%b\n%b\0" % (own(n).encode(), common, body) for n, body in enumerate(self.bodies())]
        return [*frames[:-1], frames[-1].replace(b"\n", b"\nreceipt:r\n", 1)]


class Firehose:
    """A STOMP client that is never the bottleneck: it writes prepared bytes, and only counts what it reads."""

    def __init__(self, stream: socket.socket, frame: Callable[[bytes], bytes] = bytes) -> None:
        self.stream, self.frame = stream, frame
        self.exchange(frame(b"CONNECT\naccept-version:1.2\n\n\0"), b"CONNECTED\n")

    def exchange(self, output: bytes, answer: bytes = b"RECEIPT\n", count: int = 1) -> bytes:
        """Returns the end of what it read."""
        self.stream.sendall(output)
        earlier = chunk = b""
        while count > 0:
            earlier, chunk = (earlier + chunk[-16384:])[-16384:], self.stream.recv(1 << 20)
            if not chunk:
                raise RuntimeError(f"the broker closed the connection: {earlier[-300:]!r}")
            count -= (earlier[1 - len(answer) :] + chunk).count(answer)
        return earlier + chunk

    def receive(self, count: int, headers: str = "destination:/queue/q\n") -> bytes:
        return self.exchange(self.frame(f"SUBSCRIBE\nid:1\n{headers}\n\0".encode()), b"MESSAGE\n", count)


def fill(running: Broker, frames: list[bytes]) -> None:
    with dial(running) as stream:
        Firehose(stream).exchange(b"".join(frames))


def command(words: str, source: Path | None = None, sink: Path | None = None) -> None:
    with open(source or "/dev/null", "rb") as stdin, open(sink or "/dev/null", "wb") as stdout:
        ended = subprocess.run(
            [BINARY, *words.split()], stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, check=False
        )
    if ended.returncode:
        raise RuntimeError(f"{words}: {ended.stderr.decode()}")


def url_of(running: Broker, protocol: str, tls: bool = False) -> str:
    return f"{protocol.lower()}{'s' * tls}://127.0.0.1:{running.ports[protocol]}"


def admin_of(running: Broker) -> str:
    return f"--url http://127.0.0.1:{running.ports['API']}"
