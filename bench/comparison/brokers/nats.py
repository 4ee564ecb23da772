"""One NATS server with JetStream."""

import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from harness import Json

from ..install import INSTALL, build
from ..processes import Failure, run
from ..workloads import Shape
from .base import HOST, Broker

VERSION = "2.15.3"
SERVER = INSTALL / f"nats-{VERSION}/nats-server"


class Nats(Broker):
    title = "JetStream"
    syncs = False
    listeners = ("nats",)
    offset = 21

    @classmethod
    def install(cls) -> str:
        build()
        if not SERVER.exists():
            print("installing NATS", flush=True)
            run("go", "install", f"github.com/nats-io/nats-server/v2@v{VERSION}", env={"GOBIN": str(SERVER.parent)})
        return VERSION

    def launch(self) -> None:
        config = self.folder / "nats.conf"
        sync = "sync_interval: always" if self.syncs else ""
        config.write_text(f'listen: {HOST}:{self.ports["nats"]}\njetstream {{\nstore_dir: "{self.data}"\n{sync}\n}}\n')
        self.spawn([SERVER, "-c", config])

    def call(self, subject: str, argument: Json | None = None) -> None:
        body = json.dumps(argument) if argument else ""
        frames = (
            f'CONNECT {{"verbose":false}}\r\nSUB answer 1\r\nPUB $JS.API.{subject} answer {len(body)}\r\n{body}\r\n'
        )
        with socket.create_connection((HOST, self.ports["nats"]), timeout=60) as link, link.makefile("rb") as lines:
            link.sendall(frames.encode())
            answer = json.loads(next((line for line in lines if line.startswith(b"{")), b'{"error": "no answer"}'))
        if "error" in answer:
            raise Failure(f"JetStream refused {subject}: {answer['error']}")

    @contextmanager
    def destination(self, name: str, shape: Shape) -> Iterator[str]:
        """The default retention spares the server the deletion that a work queue does for each acknowledgement."""
        stream = {"name": name, "subjects": [name], "storage": "file" if shape.durable else "memory"}
        # The pulls already bound what is unacknowledged, and the default of 1,000 in all would be tighter.
        consumer = {"durable_name": "perf", "ack_policy": "explicit", "max_ack_pending": -1}
        self.call(f"STREAM.CREATE.{name}", stream)
        self.call(f"CONSUMER.CREATE.{name}.perf", {"stream_name": name, "config": consumer})
        yield name
        self.call(f"STREAM.DELETE.{name}")


class SyncedNats(Nats):
    syncs = True
    offset = 22
