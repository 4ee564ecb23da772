"""TLS and WebSocket for the harness's clients."""

import io
import os
import socket
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from harness import BINARY, Broker, dial

UPGRADE = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: %b\r\n\r\n"
)


def tls_config(folder: Path) -> str:
    """Makes ca.pem, and ann.pem and ann.key for a client. The broker still takes plaintext."""
    script = Path(__file__).parent.parent / "tests/clients/secure"
    config = subprocess.check_output([script, folder], env={**os.environ, "SPILLWAY_BIN": BINARY}, text=True)
    return config.splitlines()[0].removesuffix(" }") + ", allow-plaintext = true }\n"


@cache
def trusting(folder: Path) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=folder / "ca.pem")


def encrypt(plain: socket.socket, folder: Path) -> socket.socket:
    return trusting(folder).wrap_socket(plain, server_hostname="127.0.0.1")


def upgrade(stream: socket.socket, subprotocol: str = "v12.stomp") -> socket.socket:
    stream.sendall(UPGRADE % subprotocol.encode())
    answer = b""
    while not answer.endswith(b"\r\n\r\n") and (more := stream.recv(4096)):
        answer += more
    if not answer.startswith(b"HTTP/1.1 101"):
        raise RuntimeError(f"no WebSocket: {answer!r}")
    return stream


def masked(payload: bytes) -> bytes:
    """One binary WebSocket message. A mask of zeros costs us nothing, and the broker as much as any other."""
    size = len(payload)
    length = bytes([0x80 | size]) if size < 126 else b"\xfe" + size.to_bytes(2) if size < 1 << 16 else None
    return b"\x82" + (length or b"\xff" + size.to_bytes(8)) + bytes(4) + payload


class WebSocket(io.RawIOBase):
    """Looks like a socket, and carries its bytes as messages."""

    def __init__(self, stream: socket.socket) -> None:
        self.stream = upgrade(stream)
        self.frames = stream.makefile("rb")
        self.left = 0

    def sendall(self, payload: bytes) -> None:
        self.stream.sendall(masked(payload))

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self.left:
            _, size = self.frames.read(2)
            self.left = size if size < 126 else int.from_bytes(self.frames.read(2 if size == 126 else 8))
        count = self.frames.readinto(memoryview(buffer)[: self.left])
        self.left -= count
        return count

    def close(self) -> None:
        self.frames.close()
        self.stream.close()
        super().close()


def wrap(plain: socket.socket, web: socket.socket) -> None:
    with suppress(OSError):
        while chunk := plain.recv(1 << 18):
            web.sendall(masked(chunk))
        web.shutdown(socket.SHUT_WR)


def unwrap(web: socket.socket, plain: socket.socket) -> None:
    """Passes on all that one read gives in one write, so that the client batches as it does over TCP."""
    rest = b""
    with web, plain, suppress(OSError):
        while chunk := web.recv(1 << 18):
            frames, at, payloads = rest + chunk, 0, []
            while at + 2 <= len(frames):
                size, start = frames[at + 1], at + 2
                if size >= 126:
                    start += 2 if size == 126 else 8
                    size = int.from_bytes(frames[at + 2 : start])
                if start + size > len(frames):
                    break
                if frames[at] & 0x08 == 0:
                    payloads.append(frames[start : start + size])
                at = start + size
            rest = frames[at:]
            plain.sendall(b"".join(payloads))


@contextmanager
def websocket_relay(running: Broker, protocol: str) -> Iterator[int]:
    """A port whose plain clients reach the broker over WebSocket."""

    def serve() -> None:
        with suppress(OSError):
            while True:
                plain, _ = listener.accept()
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                web = upgrade(dial(running, protocol), "amqp" if protocol == "AMQP" else "v12.stomp")
                threading.Thread(target=wrap, args=(plain, web), daemon=True).start()
                threading.Thread(target=unwrap, args=(web, plain), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
