"""Every server that the comparison can start, by name."""

from .artemis import Artemis, PagingArtemis
from .base import Broker
from .kafka import Kafka, SyncedKafka
from .nats import Nats, NatsCluster, SyncedNats
from .rabbitmq import RabbitMQ, RabbitMQCluster
from .spillway import FreshSpillway, PagingSpillway, Relay, SlowSpillway, Spillway, SpillwayCluster, SpillwayFollower

BROKERS: dict[str, type[Broker]] = {
    "spillway": Spillway,
    "spillway+paging": PagingSpillway,
    "spillway+fresh": FreshSpillway,
    "spillway+slow": SlowSpillway,
    "spillway+cluster": SpillwayCluster,
    "spillway+follower": SpillwayFollower,
    "artemis": Artemis,
    "artemis+paging": PagingArtemis,
    "rabbitmq": RabbitMQ,
    "rabbitmq+cluster": RabbitMQCluster,
    "kafka-sync": SyncedKafka,
    "kafka": Kafka,
    "nats-sync": SyncedNats,
    "nats-sync+cluster": NatsCluster,
    "nats": Nats,
    "relay": Relay,
}
