"""RabbitMQ at its stock settings, with quorum queues for durable messages and classic ones for the rest."""

import base64
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ..install import INSTALL
from ..processes import run
from ..workloads import Shape
from .base import HOST, Broker, is_listening, request

VERSION = "4.2.5"
PREFIX = INSTALL / "rabbitmq"
LOGIN = "guest:guest"
HEADERS = {"Authorization": f"Basic {base64.b64encode(LOGIN.encode()).decode()}", "Content-Type": "application/json"}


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

    def launch(self) -> None:
        (self.folder / "enabled_plugins").write_text("[rabbitmq_management].\n")
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {HOST}:{self.ports['amqp']}\n"
            f"management.tcp.ip = {HOST}\n"
            f"management.tcp.port = {self.ports['http']}\n"
            f"distribution.listener.interface = {HOST}\n"
        )
        env = {
            "PATH": f"{PREFIX}/bin:{os.environ['PATH']}",
            "HOME": str(self.folder),  # The Erlang cookie goes here.
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self.ports["epmd"]),
            # Also covers the short-lived nodes that the server starts while booting.
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RUNNING_UNDER_SYSTEMD": "true",  # Makes the script exec the VM, so that the process is the broker.
            "RABBITMQ_NODENAME": "peer@localhost",
            "RABBITMQ_DIST_PORT": str(self.ports["dist"]),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.data),
            "RABBITMQ_LOG_BASE": str(self.folder / "log"),
        }
        self.spawn([PREFIX / "bin/epmd", "-address", HOST, "-port", str(self.ports["epmd"])], env)
        self.spawn([PREFIX / "lib/rabbitmq/sbin/rabbitmq-server"], env)

    def is_ready(self) -> bool:
        return "completed with" in self.process.output() and is_listening(self.ports["amqp"])

    def url(self, protocol: str) -> str:
        return f"amqp://{LOGIN}@{HOST}:{self.ports['amqp']}"

    @contextmanager
    def destination(self, name: str, shape: Shape) -> Iterator[str]:
        queue = {"durable": True, "arguments": {"x-queue-type": "quorum" if shape.durable else "classic"}}
        path = f"/api/queues/%2F/{name}"
        request("PUT", self.ports["http"], path, json.dumps(queue).encode(), HEADERS)
        yield f"/queues/{name}"
        request("DELETE", self.ports["http"], path, headers=HEADERS)
