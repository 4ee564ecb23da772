"""What the scenes share: the brokers, clients for them, and a ledger of what those clients did."""

import random
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from harness import Broker, Json, Stomp, dial, report_of, start_perf
from transports import WebSocket, encrypt

PASSWORD = "secret"
NOISE = random.randbytes(3 << 20)
NUMBERS = count()

Headers = dict[str, str]


def new_name() -> str:
    return f"n{next(NUMBERS)}"


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise RuntimeError(f"expected {expected}, found {actual}")


class Client(Stomp):
    """Each method waits for the broker's receipt, so what it has done is certain."""

    def __init__(self, running: Broker, headers: str = "", over: Any = None) -> None:
        super().__init__(running, f"login:ann\npasscode:{PASSWORD}\n{headers}", over)
        self.inbox: list[Headers] = []

    def next_frame(self) -> Headers:
        headers, body = self.read()
        if not NOISE.startswith(body):
            raise RuntimeError(f"a corrupted body: {headers}")
        if "message-id" in headers:
            self.inbox.append(headers)
        return headers

    def request(self, head: str, body: bytes = b"") -> None:
        self.batch([head], body)

    def batch(self, heads: list[str], body: bytes = b"") -> None:
        heads = [*heads[:-1], f"{heads[-1]}receipt:r\n"]
        self.socket.sendall(b"".join(head.encode() + b"\n" + body + b"\0" for head in heads))
        while "receipt-id" not in self.next_frame():
            pass

    def send(self, destination: str, headers: list[str], size: int = 500) -> None:
        """One message for each entry of `headers`."""
        self.batch([f"SEND\ndestination:{destination}\ncontent-length:{size}\n{own}" for own in headers], NOISE[:size])

    def subscribe(self, destination: str, headers: str = "") -> str:
        name = new_name()
        self.request(f"SUBSCRIBE\nid:{name}\ndestination:{destination}\nack:client-individual\n{headers}")
        return name

    def unsubscribe(self, name: str, headers: str = "") -> None:
        self.request(f"UNSUBSCRIBE\nid:{name}\n{headers}")
        expect(self.inbox, [])

    def take(self, number: int) -> list[Headers]:
        while len(self.inbox) < number:
            self.next_frame()
        taken, self.inbox = self.inbox[:number], self.inbox[number:]
        return taken

    def settle(self, messages: list[Headers], command: str = "ACK", headers: str = "") -> list[Headers]:
        self.batch([f"{command}\nid:{message['ack']}\n{headers}" for message in messages])
        return messages

    def consume(self, destination: str, number: int, headers: str = "") -> list[Headers]:
        """Fails if more than that arrive."""
        name = self.subscribe(destination, headers)
        messages = self.settle(self.take(number))
        self.unsubscribe(name)
        return messages


@dataclass
class Stage:
    near: Broker
    far: Broker
    keys: Path
    ledger: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # Messages that went with an address, which took its counters along.
    abandoned: int = 0
    connections: Iterator[int] = field(default_factory=count)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def note(self, path: str, **counts: int) -> None:
        """By how much the counters at this path of the API must have risen."""
        with self.lock:
            self.ledger[path].update({f"{name}_count": number for name, number in counts.items()})

    def passed(self, queue: str, number: int) -> None:
        self.note(f"queues/{queue}", added=number, acknowledged=number)

    def connect(self, headers: str = "") -> closing[Client]:
        """Takes turns at TCP, TLS, WebSocket and both. Closing says no goodbye."""
        turn = next(self.connections)
        stream = encrypt(dial(self.near), self.keys) if turn & 1 else dial(self.near)
        return closing(Client(self.near, headers, WebSocket(stream) if turn & 2 else stream))

    def any_url(self, protocols: tuple[str, ...] = ("STOMP", "AMQP")) -> str:
        protocol = random.choice(protocols)
        return f"{protocol.lower()}{random.choice(('', 's'))}://ann:{PASSWORD}@127.0.0.1:{self.near.ports[protocol]}"

    def perf_flags(self, destination: str, flags: str) -> str:
        return f"--destination {destination} --ca-file {self.keys}/ca.pem --timeout 60s {flags}"

    def perf(self, destination: str, flags: str) -> Json:
        return report_of(start_perf(self.any_url(), self.perf_flags(destination, flags)))
