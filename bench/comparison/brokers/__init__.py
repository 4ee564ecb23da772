"""Every server that the comparison can start, by name."""

from .artemis import Artemis, PagingArtemis
from .base import Broker
from .kafka import Kafka, SyncedKafka
from .nats import Nats, SyncedNats
from .rabbitmq import RabbitMQ
from .spillway import FreshSpillway, PagingSpillway, Relay, SlowSpillway, Spillway

BROKERS: dict[str, type[Broker]] = {
    "spillway": Spillway,
    "spillway+paging": PagingSpillway,
    "spillway+fresh": FreshSpillway,
    "spillway+slow": SlowSpillway,
    "artemis": Artemis,
    "artemis+paging": PagingArtemis,
    "rabbitmq": RabbitMQ,
    "kafka-sync": SyncedKafka,
    "kafka": Kafka,
    "nats-sync": SyncedNats,
    "nats": Nats,
    "relay": Relay,
}
