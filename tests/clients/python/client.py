"""A stomp.py connection whose callbacks a test can wait for."""

import itertools
import queue

import stomp

from broker import PATIENCE, wait_until

CONNECTIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}


class Client(stomp.ConnectionListener):
    def __init__(self, port, version, headers=None, login=("user", "secret"), tls=None, **options):
        self.version = version
        self.heart_beats = 0
        self.disconnected = False
        self._messages = queue.Queue()
        self._replies = queue.Queue()
        self._receipt_ids = (f"r{number}" for number in itertools.count())
        self.stomp = CONNECTIONS[version]([("127.0.0.1", port)], **options)
        self.stomp.set_listener("test", self)
        if tls:
            self.stomp.set_ssl([("127.0.0.1", port)], **tls)
        # Only a connect that waits raises stomp.py's own exception.
        self.stomp.connect(*login, headers=headers, wait=bool(tls))
        self.connected = self.reply()
        assert self.connected.cmd == "CONNECTED"

    def on_connected(self, frame):
        self._replies.put(frame)

    on_receipt = on_error = on_connected

    def on_message(self, frame):
        self._messages.put(frame)

    def on_heartbeat(self):
        self.heart_beats += 1

    def on_disconnected(self):
        self.disconnected = True

    def submit(self, method, *args, **headers):
        """Calls a stomp.py method with a receipt, and returns the receipt's id without waiting."""
        receipt = next(self._receipt_ids)
        getattr(self.stomp, method)(*args, receipt=receipt, **headers)
        return receipt

    def call(self, method, *args, **headers):
        self.expect_receipt(self.submit(method, *args, **headers))

    def reply(self):
        return self._replies.get(timeout=PATIENCE)

    def has_reply(self):
        return not self._replies.empty()

    def expect_receipt(self, receipt):
        reply = self.reply()
        assert (reply.cmd, reply.headers.get("receipt-id")) == ("RECEIPT", receipt), reply

    def send(self, destination, bodies, **headers):
        for receipt in [self.submit("send", destination, body, **headers) for body in bodies]:
            self.expect_receipt(receipt)

    def subscribe(self, destination, ack="auto", **options):
        self.call("subscribe", destination, id=destination, ack=ack, **options)

    def receive(self, count):
        return [self._messages.get(timeout=PATIENCE) for _ in range(count)]

    def bodies(self, count):
        return [message.body for message in self.receive(count)]

    def answer(self, method, message, **options):
        """An `ack` or `nack`, with the arguments that this version wants."""
        names = {"1.0": ["message-id"], "1.1": ["message-id", "subscription"], "1.2": ["ack"]}[self.version]
        self.call(method, *(message.headers[name] for name in names), **options)

    def assert_nothing_more_from(self, destination):
        """Proves an absence without a sleep: a message sent now is the next one to arrive."""
        self.send(destination, ["the end"])
        assert self.bodies(1) == ["the end"]

    def disconnect(self):
        self.stomp.disconnect()
        wait_until("the connection to close", lambda: self.disconnected)


def numbered(count, size=0):
    return [str(number).ljust(size, ".") for number in range(count)]
