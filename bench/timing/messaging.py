"""Sending and receiving: over each transport, with each feature, and from a shell."""

import re
import time
from collections.abc import Callable

from harness import Broker, broker, dial, wait_until
from transports import encrypt, masked, upgrade, websocket_relay

from .trial import Firehose, Trial, command, fill, url_of

PROTOCOLS = ("STOMP", "AMQP")


def wait_for(running: Broker, queue: str, counter: str, count: int) -> None:
    """Asks seldom, since asking costs the broker time too."""
    while running.api(f"queues/{queue}")[f"{counter}_count"] < count:
        time.sleep(0.01)


def transports(trial: Trial) -> None:
    for protocol in PROTOCOLS:
        for tls in (False, True):
            with broker(trial.tls) as running, trial.timed("Queue", protocol + ", TLS" * tls, running):
                trial.perf(url_of(running, protocol, tls))
        with (
            broker() as running,
            websocket_relay(running, protocol) as port,
            trial.timed("Queue", f"{protocol}, WebSocket by a relay", running),
        ):
            trial.perf(f"{protocol.lower()}://127.0.0.1:{port}")


def text(trial: Trial) -> None:
    """Over WebSocket each frame is a message of its own, as from a browser."""
    for web in (False, True):
        frame: Callable[[bytes], bytes] = masked if web else bytes
        output = b"".join(map(frame, trial.sends()))
        for tls in (False, True):
            with broker(trial.tls) as running, encrypt(dial(running), trial.keys) if tls else dial(running) as stream:
                client = Firehose(upgrade(stream) if web else stream, frame)
                with trial.timed("Text in, then out", "STOMP" + ", WebSocket" * web + ", TLS" * tls, running):
                    client.exchange(output)
                    client.receive(trial.messages)


def features(trial: Trial) -> None:
    retaining = 'address-settings.perf.retention-time = "1h"\n'
    kinds = {
        "Not durable": ("", "--non-persistent"),
        "Idempotent": ("", "--idempotent"),
        "Transactions of 70": ("", "--transaction 70"),
        "Selector": ("", f"--selector {trial.selector}"),
        "Topic, 3 durable subscribers": ("", "--destination /topic/perf --consumers 3 --durable"),
        "BLOCK at 3,000": ('address-settings.perf = { address-full-policy = "BLOCK", max-size-messages = 3000 }', ""),
        "Retention": (retaining, ""),
    }
    for job, (config, flags) in kinds.items():
        for protocol in PROTOCOLS:
            with broker(config) as running, trial.timed(job, protocol, running):
                trial.perf(url_of(running, protocol), flags)
    for protocol in PROTOCOLS:
        with broker(f'global-max-size = "4MiB"\n{retaining}') as running:
            with trial.timed("Page out, then in", protocol, running):
                trial.perf(url_of(running, protocol), "--consumers 0")
                trial.perf(url_of(running, protocol), "--producers 0")
            with trial.timed("Replay", protocol, running):
                trial.perf(url_of(running, protocol), "--producers 0 --consumers 1 --from-offset first")


def varied(trial: Trial) -> None:
    """Features that need each message to differ, or that the broker works by itself, whatever the protocol."""
    count, queue = trial.messages, "destination:/queue/q\n"
    divert = 'diverts.d = { address = "in", forwarding-address = "q", exclusive = true }\nqueues.q = {}'
    kinds: dict[str, tuple[str, Callable[[int], str], int]] = {
        "Priorities": ("", lambda n: f"{queue}priority:{n % 10}\n", count),
        "Groups of 7": ("", lambda n: f"{queue}JMSXGroupID:g{n // 7}\n", count),
        "Schedules": ("", lambda n: f"{queue}AMQ_SCHEDULED_DELAY:{n * 7 % 30}\n", count),
        "Duplicate ids": ("", lambda n: f"{queue}_AMQ_DUPL_ID:id{n}\n", count),
        "Last values": (
            "queues.q.last-value = true",
            lambda n: f"{queue}_AMQ_LVQ_NAME:k{n % (count // 2)}\n",
            count // 2,
        ),
        "Ring": (f"queues.q.ring-size = {count // 2}", lambda _: queue, count // 2),
        "Divert": (divert, lambda _: "destination:/queue/in\n", count),
        "Expiry to an address": (
            'address-settings.in = { expiry-delay = 1, expiry-address = "q" }',
            lambda _: "destination:in\n",
            count,
        ),
    }
    for job, (config, own, kept) in kinds.items():
        output = b"".join(trial.sends(own))
        with broker(config) as running, dial(running) as stream, trial.timed(job, "STOMP", running):
            client = Firehose(stream)
            client.exchange(output)
            client.receive(kept)

    frames = trial.sends()
    with broker() as running, dial(running) as stream:
        fill(running, frames)
        with trial.timed("Dead letters", "STOMP", running):
            client = Firehose(stream)
            end = client.receive(count, f"{queue}ack:client\nprefetch-count:-1\nconsumer-window-size:-1\n")
            end += client.exchange(b"BEGIN\ntransaction:t\nreceipt:r\n\n\0")
            client.exchange(b"NACK\nid:%b\nrequeue:false\nreceipt:r\n\n\0" % re.findall(rb"\nack:(\S+)\n", end)[-1])
            wait_for(running, "q", "dead_lettered", count)
        with trial.timed("Retry", "REST", running):
            running.api("queues/DLQ.q/retry", {})
    with broker() as far, broker(f'bridges.b = {{ queue = "q", url = "{url_of(far, "AMQP")}" }}') as running:
        wait_until(lambda: running.api("bridges/b")["state"] == "connected")
        with trial.timed("Bridge, its source", "AMQP", running), trial.timed("Bridge, its target", "AMQP", far):
            fill(running, frames)
            wait_for(running, "q", "acknowledged", count)


def shell(trial: Trial) -> None:
    for protocol in PROTOCOLS:
        with broker() as running:
            lines, through = running.folder / "lines", f"CLI, {protocol}"
            lines.write_bytes(b"\n".join(trial.bodies()))
            queue = f"/queue/q --url {url_of(running, protocol)}"
            with trial.timed("`send --lines`", through, running):
                command(f"send {queue} --lines {trial.header_flags}", lines)
            with trial.timed("`receive --browse --json`", through, running):
                command(f"receive {queue} --browse --json")
            with trial.timed("`receive --prefetch 256`", through, running):
                command(f"receive {queue} --count {trial.messages} --prefetch 256")
