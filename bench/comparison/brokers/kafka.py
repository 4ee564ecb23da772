"""One Kafka node in KRaft mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from ..install import maven
from ..processes import run
from ..workloads import Shape
from .base import HEAP, HOST, Broker

VERSION = "4.4.0"
CLUSTER_ID = "c3BpbGx3YXktcGVlci0wMQ"
#: Those of kafka-server-start.sh.
JVM_OPTIONS = [
    *(f"-Xms{HEAP}", f"-Xmx{HEAP}", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"),
    *("-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15"),
]


def jars() -> str:
    return maven(f"kafka-{VERSION}", *(f"org.apache.kafka:{name}:{VERSION}" for name in ("kafka_2.13", "kafka-tools")))


class Kafka(Broker):
    title = "Kafka"
    syncs = False
    listeners = ("kafka", "controller")
    offset = 40
    warmth = 1

    @classmethod
    def install(cls) -> str:
        jars()
        return VERSION

    def launch(self) -> None:
        listener, controller = (f"{HOST}:{self.ports[name]}" for name in ("kafka", "controller"))
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{listener},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.data,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            # Otherwise the controller would fence the broker after a pause.
            "broker.session.timeout.ms": 3_600_000,
            # A deleted topic goes at once, and not during a later measurement.
            "log.segment.delete.delay.ms": 0,
            "auto.create.topics.enable": "false",
        }
        if self.syncs:
            settings["log.flush.interval.messages"] = 1
        config = self.folder / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        run("java", "-cp", jars(), "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", config, cwd=self.folder)
        self.spawn(["java", *JVM_OPTIONS, "-cp", jars(), "kafka.Kafka", config])

    def url(self, protocol: str) -> str:
        return f"{HOST}:{self.ports['kafka']}"

    @contextmanager
    def destination(self, name: str, shape: Shape) -> Iterator[str]:
        """The client creates and deletes the topic. Deletion takes a while, so a name is used once."""
        yield f"{name}-{uuid4().hex[:8]}"


class SyncedKafka(Kafka):
    syncs = True
    offset = 45
    # With a sync for each, too few requests would pass for the JIT compiler to reach their code.
    warmup_flags = "--sync-every 100"
