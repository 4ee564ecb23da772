"""Runs the release binary on loopback, in a temporary folder, and measures it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

BINARY = os.environ.get("SPILLWAY_BIN") or str(Path(__file__).parent.parent / "target/release/spillway")
THROUGHPUT = "--poll-interval 250us"
SMALL_CACHE = 'global-max-size = "64MiB"\n'
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Json = dict[str, Any]


def run_named(measurements: dict[str, Callable[[], None]]) -> None:
    """Runs those named on the command line, or all."""
    for name in sys.argv[1:] or measurements:
        print(f"== {name}", flush=True)
        measurements[name]()


def wait_until(is_done: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(0.002)


def start_perf(url: str, flags: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen([BINARY, "perf", "--json", "--url", url, *flags.split()], stdout=subprocess.PIPE)


def report_of(perf: subprocess.Popen[bytes]) -> Json:
    """Fails if a message was lost, duplicated, reordered or corrupted."""
    output, _ = perf.communicate()
    if perf.returncode:
        raise RuntimeError(f"perf failed: {output.decode()}")
    report: Json = json.loads(output)
    return report


def rate_of(report: Json) -> int:
    return int(
        min(report[side]["per_second"] for side in ("confirmed", "delivered") if (report[side] or {}).get("messages"))
    )


def is_whole(cluster: Json) -> bool:
    """Whether this status shows a leader and two followers that keep up."""
    current = [node["role"] for node in cluster["nodes"] if node["up"] and (node["lag"] or 0) < 100]
    return sorted(current) == ["follower", "follower", "leader"]


class Broker:
    def __init__(self, folder: Path, config: str, open_files: int | None) -> None:
        self.folder = folder
        self.open_files = open_files
        self.http_headers: dict[str, str] = {}
        (folder / "spillway.toml").write_text(config)
        self.start()

    def start(self) -> float:
        """Returns the seconds until it was ready."""
        log = self.folder / "log"
        command = [BINARY, "serve", "--config", str(self.folder / "spillway.toml")]
        command += [word for name in ("stomp", "amqp", "admin") for word in (f"--{name}", "127.0.0.1:0")]
        limit = ["prlimit", f"--nofile={self.open_files}"] if self.open_files else []
        began = time.monotonic()
        with log.open("w") as stderr:
            self.process = subprocess.Popen(limit + command, stderr=stderr)
        wait_until(lambda: " ready\n" in log.read_text())
        seconds = time.monotonic() - began
        self.ports = {name: int(port) for name, port in re.findall(r"(\w+) listening on \S+:(\d+)", log.read_text())}
        self.url = f"stomp://127.0.0.1:{self.ports['STOMP']}"
        return seconds

    def stop(self, kill: bool = False) -> None:
        self.process.kill() if kill else self.process.terminate()
        self.process.wait()

    def perf(self, flags: str) -> Json:
        return report_of(start_perf(self.url, flags))

    def rate(self, flags: str) -> int:
        return rate_of(self.perf(f"{flags} {THROUGHPUT}"))

    def fetch(self, path: str, body: Json | None = None, method: str | None = None) -> bytes:
        """A request to the admin port: by default a GET, or with a body a POST."""
        data = None if body is None else json.dumps(body).encode()
        url = f"http://127.0.0.1:{self.ports['API']}{path}"
        with DIRECT.open(urllib.request.Request(url, data, self.http_headers, method=method)) as response:
            answer: bytes = response.read()
        return answer

    def api(self, path: str, body: Json | None = None, method: str | None = None) -> Json:
        answer: Json = json.loads(self.fetch(f"/api/v1/{path}", body, method) or "{}")
        return answer

    def status(self, field: str) -> int:
        return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[0])

    def peak_megabytes(self) -> int:
        return self.status("VmHWM") * 1024 // 10**6

    def cpu_seconds(self) -> float:
        # Linux's id for the CPU clock of a process, which is finer than the ticks in /proc.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def disk_megabytes(self) -> int:
        # `du` fails if a file goes while it counts, but still gives the sum.
        du = subprocess.run(["du", "-sB1", self.folder / "data"], capture_output=True, check=False)
        return int(du.stdout.split()[0]) // 10**6


@contextmanager
def broker(config: str = "", open_files: int | None = None) -> Iterator[Broker]:
    folder = Path(tempfile.mkdtemp(prefix="spillway-bench-"))
    try:
        running = Broker(folder, config, open_files)
        try:
            yield running
        finally:
            running.stop(kill=True)
    finally:
        shutil.rmtree(folder)


def dial(broker: Broker, protocol: str = "STOMP") -> socket.socket:
    plain = socket.create_connection(("127.0.0.1", broker.ports[protocol]), timeout=60)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return plain


class Stomp:
    """Just enough of a client for what `spillway perf` does not do."""

    def __init__(self, broker: Broker, headers: str = "", over: Any = None) -> None:
        """`over` stands in for the plain socket, for TLS or a WebSocket."""
        self.socket = over or dial(broker)
        self.input = self.socket.makefile("rb")
        self.write(f"CONNECT\naccept-version:1.2\n{headers}")
        self.read()

    def write(self, head: str, body: bytes = b"") -> None:
        self.socket.sendall(head.encode() + b"\n" + body + b"\0")

    def request(self, head: str, body: bytes = b"") -> None:
        self.write(f"{head}receipt:r\n", body)
        self.read()

    def read(self) -> tuple[dict[str, str], bytes]:
        command = self.input.readline()
        headers = dict(line.decode().rstrip("\n").split(":", 1) for line in iter(self.input.readline, b"\n"))
        if command == b"ERROR\n":
            raise RuntimeError(headers["message"])
        body = self.input.read(int(headers.get("content-length", 0)))
        return headers, body + b"".join(iter(lambda: self.input.read(1), b"\0"))

    def close(self) -> None:
        self.input.close()
        self.socket.close()
