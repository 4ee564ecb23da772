"""What is measured, on which brokers, and the targets."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

KIB, MIB = 1 << 10, 1 << 20


class Entrant(NamedTuple):
    """A broker on one protocol. A `+` in the broker's name marks other settings of the same product."""

    broker: str
    protocol: str

    @property
    def product(self) -> str:
        return self.broker.partition("+")[0]

    def __str__(self) -> str:
        return f"{self.broker}/{self.protocol}"


@dataclass(frozen=True)
class Shape:
    """The traffic, in the terms of `spillway perf`."""

    size: int = KIB
    producers: int = 4
    consumers: int = 4
    in_flight: int = 256
    prefetch: int = 1000
    queues: int = 1
    durable: bool = True
    topic: bool = False
    transaction: int = 0
    rate: int = 0

    @property
    def is_bound_by_latency(self) -> bool:
        return self.in_flight == 1 or self.rate > 0


@dataclass(frozen=True)
class Target:
    """Spillway's figure must be `factor` times as good as that of the best rival."""

    figure: str
    factor: float
    rivals: tuple[Entrant, ...] = ()
    #: Names the rivals.
    against: str = ""
    #: Picks the best rival by another figure.
    chosen_by: str = ""
    #: Only a rival on Spillway's protocol counts.
    same_protocol: bool = False
    #: Takes the place of rivals. With neither, the rival is the machine's limit.
    bound: float = 0


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    shape: Shape
    entrants: tuple[Entrant, ...]
    targets: tuple[Target, ...] = ()
    kind: Literal["flow", "latency", "backlog", "idle", "limits"] = "flow"
    #: Its weight in a warm-up.
    warms: int = 0


def on_both(broker: str) -> tuple[Entrant, ...]:
    return Entrant(broker, "stomp"), Entrant(broker, "amqp")


SPILLWAY, ARTEMIS = on_both("spillway"), on_both("artemis")
RABBITMQ, JETSTREAM = Entrant("rabbitmq", "amqp"), Entrant("nats", "nats")
SYNCING = (*ARTEMIS, RABBITMQ, Entrant("kafka-sync", "kafka"), Entrant("nats-sync", "nats"))
UNSYNCED = (Entrant("kafka", "kafka"), JETSTREAM)
PAGING = (*on_both("artemis+paging"), RABBITMQ)
RELAY, DISK = Entrant("relay", "relay"), Entrant("disk", "disk")
ARTEMIS_JMS = Entrant("artemis", "jms")


def over_artemis(factor: float, figure: str = "rate", rivals: tuple[Entrant, ...] = ARTEMIS) -> Target:
    return Target(figure, factor, rivals, "Artemis", same_protocol=True)


def over_syncing(factor: float, figure: str = "rate", chosen_by: str = "") -> Target:
    return Target(figure, factor, SYNCING, "the best syncing peer", chosen_by)


def against_artemis(name: str, title: str, shape: Shape, factor: float, warms: int = 1) -> Workload:
    relay = () if shape.transaction else (RELAY,)
    return Workload(name, title, shape, (*SPILLWAY, *ARTEMIS, *relay), (over_artemis(factor),), warms=warms)


def latency(name: str, title: str, shape: Shape) -> Workload:
    return Workload(name, title, shape, (*SPILLWAY, *SYNCING), (over_syncing(2, "p99"),), "latency")


def jms(name: str, title: str, in_flight: int) -> Workload:
    targets = (over_artemis(1, "rate", (ARTEMIS_JMS,)), over_artemis(5, "cpu", (ARTEMIS_JMS,)))
    # The relay shows what the system calls alone cost a broker whose clients await each answer.
    entrants = (Entrant("spillway", "jms"), ARTEMIS_JMS, *([RELAY] if in_flight == 1 else []))
    return Workload(name, title, Shape(in_flight=in_flight), entrants, targets, warms=1)


LONE, HUNDRED = Shape(producers=1, consumers=1, in_flight=1), Shape(producers=100, in_flight=1)
LIMITS = Workload("limits", "The machine's limits", replace(LONE, consumers=0), (DISK, RELAY), kind="limits")
THROUGHPUT = Workload(
    "throughput",
    "Durable 1 KiB, 4 producers × 256 in flight, 4 consumers",
    Shape(),
    (*SPILLWAY, *SYNCING, *UNSYNCED, RELAY),
    (
        over_artemis(10, rivals=(Entrant("artemis", "stomp"),)),
        over_syncing(3),
        over_syncing(5, "cpu", chosen_by="rate"),
        Target("rate", 1.5, UNSYNCED, "unsynced Kafka and JetStream"),
    ),
    warms=4,
)
#: Its rate comes from what Artemis reaches in THROUGHPUT.
LOADED_LATENCY = latency("latency-loaded", "Latency at half of Artemis's top rate", Shape())

COMPARISON = (
    LIMITS,
    THROUGHPUT,
    Workload(
        "lone",
        "Durable 1 KiB, one producer awaiting each confirm",
        LONE,
        (*SPILLWAY, *SYNCING),
        (over_syncing(2), Target("rate", 1 / 1.5, against="a synced write and a round trip")),
        warms=3,
    ),
    Workload(
        "hundred",
        "Durable 1 KiB, 100 producers awaiting each confirm",
        HUNDRED,
        (*SPILLWAY, *SYNCING, RELAY),
        (over_syncing(2),),
    ),
    Workload(
        "non-durable",
        "Non-durable 100 B, one to one",
        Shape(size=100, producers=1, consumers=1, in_flight=1000, durable=False),
        (*SPILLWAY, *ARTEMIS, RABBITMQ, JETSTREAM, RELAY),
        (Target("rate", 5, (*ARTEMIS, RABBITMQ, JETSTREAM), "the best of Artemis, RabbitMQ and JetStream"),),
        warms=1,
    ),
    latency("latency-5000", "Latency at 5,000 a second", Shape(producers=1, consumers=1, rate=5000)),
    LOADED_LATENCY,
    against_artemis("topic", "One topic, 20 durable subscribers", Shape(producers=1, consumers=20, topic=True), 4, 0),
    against_artemis("transactions", "Transactions of 10 sends and 10 acks", Shape(transaction=10), 3),
    against_artemis("large", "1 MiB messages", Shape(size=MIB, in_flight=4, prefetch=16), 2),
    jms("jms-sync", "Qpid JMS, synchronous sends", in_flight=1),
    jms("jms-async", "Qpid JMS, asynchronous sends", in_flight=256),
    against_artemis(
        "connections",
        "1,000 queues with 2,000 connections",
        Shape(producers=1000, consumers=1000, queues=1000, in_flight=8),
        factor=3,
        warms=0,
    ),
    Workload(
        "connections-idle",
        "2,000 idle connections, subscribed to 1,000 queues",
        Shape(producers=0, consumers=2000, queues=1000),
        on_both("spillway+fresh"),
        (Target("idle", 1, against="64 KB", bound=64),),
        "idle",
    ),
    Workload(
        "backlog",
        "A backlog behind a 64 MiB limit",
        Shape(),
        (*on_both("spillway+paging"), *PAGING),
        (
            *(Target(figure, 3, PAGING, "the better of Artemis and RabbitMQ") for figure in ("fill", "drain")),
            over_artemis(10, "rss", PAGING[:2]),
        ),
        "backlog",
    ),
)

SLOW_DISK = tuple(
    Workload(f"slow-disk-{name}", title, shape, on_both("spillway+slow"))
    for name, title, shape in (
        ("lone", "1 producer awaiting each confirm", LONE),
        ("four", "4 producers awaiting each confirm", Shape(in_flight=1)),
        ("hundred", "100 producers awaiting each confirm", HUNDRED),
        ("window", "4 producers × 256 in flight", Shape()),
        ("deep", "4 producers × 4,096 in flight", Shape(in_flight=4096)),
        ("transactions", "Transactions of 10", Shape(transaction=10)),
    )
)


def of_size(title: str, size: int) -> Workload:
    window = max(2, min(256, 4 * MIB // size))
    shape = Shape(size=size, in_flight=window, prefetch=4 * window)
    return Workload(f"sweep-{title.replace(' ', '')}", f"{title}, 4 producers × {window} in flight", shape, SPILLWAY)


def of_connections(count: int) -> Workload:
    """Half of them send, to one queue. A single connection can only send."""
    producers = max(1, count // 2)
    shape = Shape(producers=producers, consumers=count - producers, in_flight=max(4, 1024 // producers))
    title = f"1 KiB, {producers:,} sending × {shape.in_flight:,} in flight, {shape.consumers:,} receiving"
    return Workload(f"sweep-{count}", title, shape, SPILLWAY)


SIZES = {"10 B": 10, "100 B": 100, "1 KiB": KIB, "10 KiB": 10 * KIB, "100 KiB": 100 * KIB}
SIZES |= {"1 MiB": MIB, "10 MiB": 10 * MIB}
SWEEP = (
    *(of_size(title, size) for title, size in SIZES.items()),
    *(of_connections(count) for count in (1, 2, 10, 100, 1000, 5000)),
)
OTHER_SIZES = tuple(
    against_artemis(f"sizes-{title.replace(' ', '')}", f"Durable {title}, 4 producers, 4 consumers", Shape(size), 3)
    for title, size in (("100 B", 100), ("4 KiB", 4 * KIB), ("32 KiB", 32 * KIB))
)

QUORUM_QUEUE, REPLICATED_STREAM = Entrant("rabbitmq+cluster", "amqp"), Entrant("nats-sync+cluster", "nats")
FOLLOWER = Entrant("spillway+follower", "amqp")
CLUSTER = (
    Workload(
        "cluster-throughput",
        "Three nodes: durable 1 KiB, 4 producers × 256 in flight, 4 consumers",
        Shape(),
        (*on_both("spillway+cluster"), FOLLOWER, *SPILLWAY, QUORUM_QUEUE, REPLICATED_STREAM),
        (
            Target("rate", 2, (QUORUM_QUEUE,), "a quorum queue"),
            Target("rate", 2, (REPLICATED_STREAM,), "replicated JetStream"),
            Target("rate", 1 / 4, SPILLWAY, "one node", same_protocol=True),
        ),
    ),
    Workload(
        "cluster-lone",
        "Three nodes: durable 1 KiB, one producer awaiting each confirm",
        LONE,
        (Entrant("spillway+cluster", "amqp"), FOLLOWER, Entrant("spillway", "amqp"), QUORUM_QUEUE, REPLICATED_STREAM),
    ),
)
GROUPS = {"slow-disk": SLOW_DISK, "sweep": SWEEP, "sizes": OTHER_SIZES, "cluster": CLUSTER}
WORKLOADS = (*COMPARISON, *SLOW_DISK, *SWEEP, *OTHER_SIZES, *CLUSTER)
