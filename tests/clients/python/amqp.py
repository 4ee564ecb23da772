"""A Qpid Proton connection whose events a test can wait for. Credit and settling are left to the test."""

import uuid
from collections import deque

from proton import Delivery, Endpoint, Handler, Message, symbol
from proton.reactor import LinkOption

from broker import wait_until


class Setup(LinkOption):
    """Sets attributes of a link before it attaches."""

    def __init__(self, **attributes):
        self._attributes = attributes

    def apply(self, link):
        for name, value in self._attributes.items():
            setattr(link, name, value)


class Topic(LinkOption):
    def apply(self, link):
        (link.source if link.is_receiver else link.target).capabilities.put_object(symbol("topic"))


class Received(Message):
    def __init__(self, delivery, encoded):
        super().__init__()
        self.decode(encoded)
        # Proton's view of a binary body would not outlive the message.
        if isinstance(self.body, memoryview):
            self.body = bytes(self.body)
        self.delivery, self.encoded = delivery, encoded

    def settle(self, outcome=Delivery.ACCEPTED, failed=False, undeliverable=False):
        self.delivery.local.failed, self.delivery.local.undeliverable = failed, undeliverable
        self.delivery.update(outcome)
        self.delivery.settle()


class Peer(Handler):
    def __init__(self, container, port, client_id=None, **options):
        self.container = container
        container.container_id = client_id or str(uuid.uuid4())
        self.connection = container.connect(f"amqp://127.0.0.1:{port}", handler=self, reconnect=False, **options)
        self.wait("open", lambda: self.connection.remote_container)
        self.transport = self.connection.transport

    def on_delivery(self, event):
        delivery, link = event.delivery, event.link
        if delivery.readable and not delivery.partial:
            link.inbox.append(Received(delivery, link.recv(delivery.pending)))
            link.advance()

    def on_link_remote_detach(self, event):
        event.link.is_detached = True

    def wait(self, what, condition):
        return wait_until(what, condition, pause=self.container.process)

    def wait_closed(self, endpoint):
        """Returns the error that the broker closed it with, if any."""
        self.wait("the broker to close", lambda: endpoint.state & Endpoint.REMOTE_CLOSED)
        return endpoint.remote_condition

    def close(self, endpoint):
        endpoint.close()
        assert self.wait_closed(endpoint) is None

    def detach(self, link):
        link.detach()
        self.wait("detach", lambda: getattr(link, "is_detached", False))

    def drop(self):
        """Closes the socket without a word."""
        self.transport.close_head()
        self.transport.close_tail()

    def sync(self):
        """Returns once the broker has acted on all that came before."""
        self.close(self.sender(None))

    def sender(self, address, *options):
        link = self.container.create_sender(self.connection, address, name=str(uuid.uuid4()), options=list(options))
        self.wait("credit", lambda: link.credit or link.state & Endpoint.REMOTE_CLOSED)
        return link

    def receiver(self, address, *options, credit=100, name=None, dynamic=False):
        name = name or str(uuid.uuid4())
        link = self.container.create_receiver(self.connection, address, None, name, dynamic, options=list(options))
        link.inbox = deque()
        link.flow(credit)
        self.wait("attach", lambda: not link.state & Endpoint.REMOTE_UNINIT)
        return link

    def outcomes(self, deliveries):
        self.wait("outcomes", lambda: all(delivery.settled for delivery in deliveries))
        return [delivery.remote_state for delivery in deliveries]

    def expect_accepted(self, deliveries):
        assert self.outcomes(deliveries) == [Delivery.ACCEPTED] * len(deliveries)

    def rejection(self, delivery):
        assert self.outcomes([delivery]) == [Delivery.REJECTED]
        return summary(delivery.remote.condition)

    def refusal(self, endpoint):
        return summary(self.wait_closed(endpoint))

    def send(self, address, bodies, *options, **fields):
        sender = self.sender(address, *options)
        self.expect_accepted(submit(sender, bodies, **fields))
        self.close(sender)

    def receive(self, link, count):
        self.wait(f"{count} messages", lambda: len(link.inbox) >= count)
        return [link.inbox.popleft() for _ in range(count)]

    def drain(self, link, credit=0):
        """Returns all that the broker has for the link's credit, so it proves an absence without a sleep."""
        link.drain(credit)
        self.wait("the drain to end", lambda: not link.draining() and not link.queued)
        link.drain_mode = False
        return self.receive(link, len(link.inbox))

    def take_all(self, address, *options):
        link = self.receiver(address, *options, credit=0)
        messages = self.drain(link, 10_000)
        for message in messages:
            message.settle()
        self.close(link)
        return messages


def submit(sender, bodies, **fields):
    """Sends without waiting, and returns the deliveries."""
    return [sender.send(Message(body, **{"durable": True} | fields)) for body in bodies]


def stream(sender, encoded):
    """Starts a delivery of bytes as they are. `sender.advance()` ends it."""
    delivery = sender.delivery(sender.delivery_tag())
    sender.stream(encoded)
    return delivery


def bodies(messages):
    return [message.body for message in messages]


def counts(messages):
    return [(message.body, message.delivery_count) for message in messages]


def summary(error):
    assert error.description
    return error.name, error.info["error-code"], error.info["retriable"]
