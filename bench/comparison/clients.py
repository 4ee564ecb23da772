"""Runs a load through the client that suits the protocol. All of them report as `spillway perf --json` does."""

import json
import select
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness import Json

from .brokers import kafka
from .install import LOAD, SPILLWAY, compile_java, maven
from .processes import Failure, Process
from .workloads import Shape

QPID_JMS_VERSION = "2.7.0"
STALL_SECONDS = 30
LONGEST_SECONDS = 600
#: Kafka's throughput rests on several large batches under way, which the usual window could not hold.
KAFKA_IN_FLIGHT = 4096


def qpid_jars() -> str:
    client = f"org.apache.qpid:qpid-jms-client:{QPID_JMS_VERSION}"
    return maven(f"qpid-jms-{QPID_JMS_VERSION}", client, "org.slf4j:slf4j-nop:2.0.17")


JAVA: dict[str, tuple[str, Callable[[], str]]] = {"jms": ("JmsLoad", qpid_jars), "kafka": ("KafkaLoad", kafka.jars)}


def timed(warmup: float, seconds: float) -> str:
    return f"--warmup {warmup * 1000:.0f}ms --duration {seconds * 1000:.0f}ms"


def flags_of(shape: Shape, protocol: str) -> str:
    in_flight = KAFKA_IN_FLIGHT if protocol == "kafka" and not shape.is_bound_by_latency else shape.in_flight
    flags = f"--size {shape.size} --producers {shape.producers} --consumers {shape.consumers} --in-flight {in_flight}"
    flags += f" --timeout {STALL_SECONDS * 1000}ms" + (f" --rate {shape.rate}" if shape.rate else "")
    if protocol in JAVA:
        return flags
    optional = {
        "--non-persistent": not shape.durable,
        "--durable": shape.topic,
        f"--transaction {shape.transaction}": shape.transaction,
        # Otherwise a broker that writes frame by frame would wake the client for each.
        "--poll-interval 250us": not shape.is_bound_by_latency,
    }
    chosen = (flag for flag, is_wanted in optional.items() if is_wanted)
    return " ".join([flags, f"--prefetch {shape.prefetch} --queues {shape.queues}", *chosen])


class Clients:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.jvms: dict[str, Process] = {}

    def run(self, protocol: str, url: str, destination: str, shape: Shape, length: str) -> Json:
        """Fails if a message was lost, duplicated or corrupted. Order is left to the caller to judge."""
        if protocol == "jms":
            destination = destination.removeprefix("/queue/")
        flags = f"--url {url} --destination {destination} {flags_of(shape, protocol)} {length}"
        report: Json = json.loads(self.ask_jvm(protocol, flags) if protocol in JAVA else self.perf(protocol, flags))
        if report["error"] or any(report["faults"][fault] for fault in ("lost", "duplicated", "corrupted")):
            raise Failure(report["error"] or f"verification failed: {report['faults']}")
        return report | {"flags": flags}

    def perf(self, protocol: str, flags: str) -> str:
        command = [str(SPILLWAY if protocol in ("stomp", "amqp") else LOAD), "perf", "--json", *flags.split()]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=LONGEST_SECONDS, check=False)
        except subprocess.TimeoutExpired as error:
            raise Failure(f"the load took over {LONGEST_SECONDS} s") from error
        if not done.stdout:
            raise Failure(done.stderr.strip())
        return done.stdout

    def ask_jvm(self, protocol: str, flags: str) -> str:
        if protocol not in self.jvms:
            main, jars = JAVA[protocol]
            # The collector with the least overhead leaves most of the processors to the broker.
            options = ["-Xms1G", "-Xmx1G", "-XX:+UseParallelGC", "-cp", compile_java(main, jars(), self.folder)]
            self.jvms[protocol] = Process(["java", *options, main], self.folder / f"{main}.log", piped=True)
        jvm = self.jvms[protocol]
        questions, answers = jvm.child.stdin, jvm.child.stdout
        assert questions is not None
        assert answers is not None
        print(flags, file=questions, flush=True)
        answer: str = answers.readline() if select.select([answers], [], [], LONGEST_SECONDS)[0] else ""
        if not answer.startswith("{"):
            self.jvms.pop(protocol).kill()
            raise Failure(f"the Java client gave no report: {answer}{jvm.output()[-2000:]}")
        return answer

    def wait_until_quiet(self) -> None:
        for jvm in self.jvms.values():
            jvm.wait_until_quiet(seconds=2)

    def close(self) -> None:
        for jvm in self.jvms.values():
            jvm.kill()
