#!/usr/bin/env python3
"""Memory, and a well-behaved client's rate, beside a thousand clients that misbehave.

    bench/hostile.py [KIND...]

HOSTILE_CLIENTS (1000), HOSTILE_SECONDS (5), HOSTILE_PROTOCOLS ("stomp amqp") and HOSTILE_SIZES ("1024 250000")
narrow a run. It fails if the peak RSS reaches 256 MB, or the rate falls below half.
"""

import os
import resource
import socket
import struct
import sys
import time
from contextlib import suppress
from functools import partial

from harness import SMALL_CACHE, Broker, broker, run_named

CLIENTS = int(os.environ.get("HOSTILE_CLIENTS", "1000"))
SECONDS = int(os.environ.get("HOSTILE_SECONDS", "5"))
PROTOCOLS = os.environ.get("HOSTILE_PROTOCOLS", "stomp amqp").split()
SIZES = [int(size) for size in os.environ.get("HOSTILE_SIZES", "1024 250000").split()]
KINDS = ["stall", "announce", "never-read", "never-acknowledge", "never-commit"]
HUGE = 100 << 20
# What each client is offered, or sends in its transaction.
BYTES_EACH = 1_500_000
SETTLING_SECONDS = 60

# What a client says first, and what it says once that is answered.
Script = tuple[bytes, bytes]
misses: list[str] = []


def stomp(kind: str, size: int) -> Script:
    def send(length: int, headers: str = "") -> bytes:
        return f"SEND\ndestination:sink\ncontent-length:{length}\n{headers}\n".encode()

    def subscribe(queue: str) -> bytes:
        return f"SUBSCRIBE\nid:0\ndestination:{queue}\nack:client\nprefetch-count:-1\n\n\0".encode()

    sent_in_transaction = send(size, "transaction:t\n") + bytes(size + 1)
    return b"CONNECT\naccept-version:1.2\n\n\0", {
        "stall": send(size) + bytes(size - 1),
        "announce": send(HUGE) + bytes(size),
        "never-read": subscribe(kind),
        "never-acknowledge": subscribe(kind),
        "never-commit": b"BEGIN\ntransaction:t\n\n\0" + sent_in_transaction * (BYTES_EACH // size),
    }[kind]


NULL, TRUE, FALSE = b"\x40", b"\x41", b"\x42"


def uint(number: int) -> bytes:
    return struct.pack(">BI", 0x70, number)


def text(value: str) -> bytes:
    return bytes([0xA1, len(value)]) + value.encode()


def described(code: int, *fields: bytes) -> bytes:
    return struct.pack(">BBBBII", 0, 0x53, code, 0xD0, sum(map(len, fields)) + 4, len(fields)) + b"".join(fields)


def frame(body: bytes) -> bytes:
    return struct.pack(">IBBH", len(body) + 8, 2, 0, 0) + body


def data(announced: int, size: int) -> bytes:
    return struct.pack(">BBBBI", 0, 0x53, 0x75, 0xB0, announced) + bytes(size)


def transfers(handle: int, number: int, message: bytes, state: bytes = NULL, is_whole: bool = True) -> bytes:
    step, start = 100_000, [uint(handle), uint(number), b"\xa0\x01t", uint(0), FALSE]
    return b"".join(
        frame(
            described(0x14, *start, FALSE if is_whole and at + step >= len(message) else TRUE, NULL, state)
            + message[at : at + step]
        )
        for at in range(0, len(message), step)
    )


def amqp(kind: str, size: int) -> Script:
    def sender(handle: int, target: bytes) -> bytes:
        name = text(str(handle))
        return frame(described(0x12, name, uint(handle), FALSE, NULL, NULL, NULL, target, NULL, NULL, uint(0)))

    wide = uint(1 << 30)
    start = (
        b"AMQP\0\1\0\0" + frame(described(0x10, text("hostile"))) + frame(described(0x11, NULL, uint(0), wide, wide))
    )
    if kind in ("never-read", "never-acknowledge"):
        attach = frame(described(0x12, text("0"), uint(0), TRUE, NULL, NULL, described(0x28, text(kind))))
        return start, attach + frame(described(0x13, uint(0), wide, uint(0), wide, uint(0), uint(0), wide))
    start += sender(0, described(0x29, text("sink"))) + sender(1, described(0x30))
    if kind == "stall":
        return start, transfers(0, 0, data(size, size))[:-1]
    if kind == "announce":
        return start, transfers(0, 0, data(HUGE, size), is_whole=False)
    # The broker numbers a connection's session, links and transactions from one counter.
    state = described(0x34, b"\xa0\x08" + struct.pack(">Q", 4))
    sends = (transfers(0, 1 + n, data(size, size), state) for n in range(BYTES_EACH // size))
    return start, transfers(1, 0, b"\0\x53\x77" + described(0x31)) + b"".join(sends)


class Hostile:
    def __init__(self, port: int, kind: str, script: Script) -> None:
        self.reads, self.rest = kind != "never-read", memoryview(script[1])
        self.socket = socket.socket()
        if not self.reads:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self.socket.settimeout(60)
        self.socket.connect(("127.0.0.1", port))
        self.socket.sendall(script[0])

    def await_answer(self) -> None:
        """Over AMQP, a sender must have its credit."""
        answer = self.socket.recv(4096)
        while answer.startswith(b"AMQP") and len(self.rest) > 200 and answer.count(b"\0\x53\x13") < 2:
            answer += self.socket.recv(4096)
        self.socket.setblocking(False)

    def step(self) -> int:
        """Returns how many bytes moved."""
        moved = 0
        with suppress(BlockingIOError, ConnectionError):
            moved = self.socket.send(self.rest) if self.rest else 0
            self.rest = self.rest[moved:]
        with suppress(BlockingIOError, ConnectionError):
            moved += len(self.socket.recv(1 << 20)) if self.reads else 0
        return moved


def misbehave(running: Broker, protocol: str, kinds: list[str], size: int) -> list[Hostile]:
    """Returns once the clients have done all that the broker lets them."""
    scripts = {kind: (stomp if protocol == "stomp" else amqp)(kind, size) for kind in kinds}
    chosen = [kinds[n % len(kinds)] for n in range(CLIENTS)]
    clients = [Hostile(running.ports[protocol.upper()], kind, scripts[kind]) for kind in chosen]
    for client in clients:
        client.await_answer()
    began = moved_at = time.monotonic()
    while time.monotonic() < min(moved_at + 1.5, began + SETTLING_SECONDS):
        if sum(client.step() for client in clients):
            moved_at = time.monotonic()
        time.sleep(0.01)
    # Much of what they have sent is still in their sockets.
    while time.monotonic() < began + SETTLING_SECONDS:
        used = running.cpu_seconds()
        time.sleep(1)
        if running.cpu_seconds() - used < 0.1:
            break
    return clients


def measure(kinds: list[str]) -> None:
    for protocol in PROTOCOLS:
        for size in SIZES:
            with broker(SMALL_CACHE + 'min-disk-free = "64MiB"') as running:
                for queue in {"never-read", "never-acknowledge"}.intersection(kinds):
                    count = CLIENTS // len(kinds) * BYTES_EACH // size
                    running.perf(f"--destination {queue} --consumers 0 --size {size} --count {count}")
                rate = partial(running.rate, f"--destination good --duration {SECONDS}s")
                before, megabytes_before = rate(), running.peak_megabytes()
                clients = misbehave(running, protocol, kinds, size)
                during, megabytes = rate(), running.peak_megabytes()
                left = running.api("connections")["total"]
                for client in clients:
                    client.socket.close()
            line = (
                f"{protocol:5} {size:6} B: peak RSS {megabytes_before} -> {megabytes} MB, "
                f"{before} -> {during} msg/s ({during / before:.0%}), {left} connections left"
            )
            print(line, flush=True)
            if megabytes >= 256 or during < before / 2:
                misses.append(f"{'+'.join(kinds)} {line}")


if __name__ == "__main__":
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    choices = {kind: [kind] for kind in KINDS} | {"mixed": KINDS}
    run_named({name: partial(measure, kinds) for name, kinds in choices.items()})
    sys.exit("\n".join(["missed:", *misses]) if misses else 0)
