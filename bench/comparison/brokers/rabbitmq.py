"""RabbitMQ at its stock settings, with quorum queues for durable messages and classic ones for the rest."""

import base64
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from ..install import INSTALL
from ..processes import Failure, run
from ..workloads import Shape
from .base import HOST, Broker, insist, is_listening, request

VERSION = "4.2.5"
PREFIX = INSTALL / "rabbitmq"
LOGIN = "guest:guest"
HEADERS = {"Authorization": f"Basic {base64.b64encode(LOGIN.encode()).decode()}", "Content-Type": "application/json"}


def node_name(node: int) -> str:
    return f"n{node}@localhost"


class RabbitMQ(Broker):
    title = "RabbitMQ"
    listeners = ("amqp", "http", "dist", "epmd")
    offset = 0

    @classmethod
    def install(cls) -> str:
        if not (PREFIX / "bin/rabbitmq-server").exists():
            print("installing RabbitMQ", flush=True)
            run("micromamba", "create", "-y", "-q", "-p", PREFIX, "-c", "conda-forge", f"rabbitmq-server={VERSION}")
        return VERSION

    def settings_of(self, node: int) -> str:
        return (
            f"listeners.tcp.1 = {HOST}:{self.node_ports[node]['amqp']}\n"
            f"management.tcp.ip = {HOST}\n"
            f"management.tcp.port = {self.node_ports[node]['http']}\n"
            f"distribution.listener.interface = {HOST}\n"
        )

    def launch(self) -> None:
        (self.folder / "enabled_plugins").write_text("[rabbitmq_management].\n")
        # Nodes that start together would race to make it.
        cookie = self.folder / ".erlang.cookie"
        cookie.touch(0o600)
        cookie.write_text(secrets.token_hex())
        env = {
            "PATH": f"{PREFIX}/bin:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self.ports["epmd"]),
            # Also covers the short-lived nodes that the server starts while booting.
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RUNNING_UNDER_SYSTEMD": "true",  # Makes the script exec the VM, so that the process is the broker.
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.data),
            "RABBITMQ_LOG_BASE": str(self.folder / "log"),
        }
        self.spawn([PREFIX / "bin/epmd", "-address", HOST, "-port", str(self.ports["epmd"])], env)
        for node, ports in enumerate(self.node_ports):
            config = self.folder / f"{node}.conf"
            config.write_text(self.settings_of(node))
            own = {
                "RABBITMQ_NODENAME": node_name(node),
                "RABBITMQ_DIST_PORT": str(ports["dist"]),
                "RABBITMQ_CONFIG_FILE": str(config),
            }
            self.spawn([PREFIX / "lib/rabbitmq/sbin/rabbitmq-server"], env | own)

    def is_ready(self) -> bool:
        has_booted = all("completed with" in node.output() for node in self.nodes)
        return has_booted and all(is_listening(ports["amqp"]) for ports in self.node_ports)

    def url(self, protocol: str) -> str:
        return f"amqp://{LOGIN}@{HOST}:{self.ports['amqp']}"

    @contextmanager
    def destination(self, name: str, shape: Shape) -> Iterator[str]:
        queue = {"durable": True, "arguments": {"x-queue-type": "quorum" if shape.durable else "classic"}}
        path = f"/api/queues/%2F/{name}"
        request("PUT", self.ports["http"], path, json.dumps(queue).encode(), HEADERS)
        yield f"/queues/{name}"
        request("DELETE", self.ports["http"], path, headers=HEADERS)


class RabbitMQCluster(RabbitMQ):
    layout = "three nodes"
    size = 3
    offset = 4

    def settings_of(self, node: int) -> str:
        formation = ["peer_discovery_backend = classic_config"]
        formation += [f"classic_config.nodes.{other + 1} = {node_name(other)}" for other in range(self.size)]
        return super().settings_of(node) + "".join(f"cluster_formation.{line}\n" for line in formation)

    def check_replicas(self, name: str) -> None:
        """A queue is led by the node that declared it, which is also the clients' node."""
        queue = json.loads(request("GET", self.ports["http"], f"/api/queues/%2F/{name}", headers=HEADERS))
        leader, online = queue.get("leader"), queue.get("online", [])
        if leader != node_name(0) or len(online) != self.size:
            raise Failure(f"the quorum queue is led by {leader}, and has the replicas {online}")

    @contextmanager
    def destination(self, name: str, shape: Shape) -> Iterator[str]:
        with super().destination(name, shape) as address:
            insist(lambda: self.check_replicas(name))
            yield address
