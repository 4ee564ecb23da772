"""NATS with JetStream, on one server or three."""

import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from harness import Json

from ..install import INSTALL, build
from ..processes import Failure, run
from ..workloads import Shape
from .base import HOST, Broker, insist

VERSION = "2.15.3"
SERVER = INSTALL / f"nats-{VERSION}/nats-server"


class Nats(Broker):
    title = "JetStream"
    syncs = False
    listeners: ClassVar[tuple[str, ...]] = ("nats",)
    offset = 21

    @classmethod
    def install(cls) -> str:
        build()
        if not SERVER.exists():
            print("installing NATS", flush=True)
            run("go", "install", f"github.com/nats-io/nats-server/v2@v{VERSION}", env={"GOBIN": str(SERVER.parent)})
        return VERSION

    def settings_of(self, node: int) -> str:
        listen, sync = f"{HOST}:{self.node_ports[node]['nats']}", "sync_interval: always" if self.syncs else ""
        return f'listen: {listen}\njetstream {{\nstore_dir: "{self.data}/{node}"\n{sync}\n}}\n'

    def launch(self) -> None:
        for node in range(self.size):
            config = self.folder / f"{node}.conf"
            config.write_text(self.settings_of(node))
            self.spawn([SERVER, "-c", config])

    def call(self, subject: str, argument: Json | None = None) -> Json:
        body = json.dumps(argument) if argument else ""
        frames = (
            f'CONNECT {{"verbose":false}}\r\nSUB answer 1\r\nPUB $JS.API.{subject} answer {len(body)}\r\n{body}\r\n'
        )
        with socket.create_connection((HOST, self.ports["nats"]), timeout=60) as link, link.makefile("rb") as lines:
            link.sendall(frames.encode())
            found = (json.loads(line) for line in lines if line.startswith(b"{"))
            answer: Json = next(found, {"error": "no answer"})
        if "error" in answer:
            raise Failure(f"JetStream refused {subject}: {answer['error']}")
        return answer

    @contextmanager
    def destination(self, name: str, shape: Shape) -> Iterator[str]:
        """The default retention spares the server the deletion that a work queue does for each acknowledgement."""
        stream = {"name": name, "subjects": [name], "storage": "file" if shape.durable else "memory"}
        # The pulls already bound what is unacknowledged, and the default of 1,000 in all would be tighter.
        consumer = {"durable_name": "perf", "ack_policy": "explicit", "max_ack_pending": -1}
        insist(lambda: self.call(f"STREAM.CREATE.{name}", stream | {"num_replicas": self.size}))
        self.call(f"CONSUMER.CREATE.{name}.perf", {"stream_name": name, "config": consumer})
        yield name
        self.call(f"STREAM.DELETE.{name}")


class SyncedNats(Nats):
    syncs = True
    offset = 22


class NatsCluster(SyncedNats):
    layout = "three nodes"
    size = 3
    listeners = ("nats", "route")
    offset = 90

    def settings_of(self, node: int) -> str:
        routes = [f"{HOST}:{ports['route']}" for ports in self.node_ports]
        others = json.dumps([f"nats://{route}" for route in routes if route != routes[node]])
        cluster = f"cluster {{\nname: bench\nlisten: {routes[node]}\nroutes: {others}\n}}\n"
        return f"{super().settings_of(node)}server_name: n{node}\n{cluster}"

    def is_ready(self) -> bool:
        return all("metadata leader" in node.output() for node in self.nodes)

    def leader_of(self, subject: str) -> str:
        """Fails unless every node has a current replica."""
        group = self.call(subject)["cluster"]
        if "leader" not in group or sum(replica["current"] for replica in group.get("replicas", [])) != self.size - 1:
            raise Failure(f"JetStream lacks a replica: {group}")
        return str(group["leader"])

    def gather_leaders(self, name: str) -> None:
        """The consumer elects a leader of its own. The clients and both leaders belong on one node."""
        leader = self.leader_of(f"STREAM.INFO.{name}")
        self.ports = self.node_ports[int(leader.removeprefix("n"))]
        if self.leader_of(f"CONSUMER.INFO.{name}.perf") != leader:
            self.call(f"CONSUMER.LEADER.STEPDOWN.{name}.perf", {"placement": {"preferred": leader}})
            raise Failure("the consumer is not led by the stream's leader")

    @contextmanager
    def destination(self, name: str, shape: Shape) -> Iterator[str]:
        with super().destination(name, shape) as address:
            insist(lambda: self.gather_leaders(name))
            yield address
