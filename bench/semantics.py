#!/usr/bin/env python3
"""Measures selectors, priorities, schedules and routing at depth: `bench/semantics.py [NAME...]`."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from harness import SMALL_CACHE, Broker, Stomp, broker, report_of, run_named, start_perf

FILL = "--size 200 --consumers 0 --count"


def behind_a_backlog() -> None:
    others = "--destination other --producers 1 --consumers 1 --rate 2000 --duration 1s"
    with broker(SMALL_CACHE) as running:
        running.rate(f"{FILL} 2000000 -H colour:blue")
        client = Stomp(running)
        client.request("SEND\ndestination:perf\ncolour:red\n", b"red")
        client.request("SEND\ndestination:perf\npriority:9\n", b"urgent")
        subscribe = "SUBSCRIBE\nid:0\ndestination:perf\nack:client\nprefetch-count:1\n"

        def first(headers: str) -> tuple[bytes, float]:
            consumer, began = Stomp(running), time.monotonic()
            consumer.write(subscribe + headers)
            found = consumer.read()[1], time.monotonic() - began
            consumer.request("DISCONNECT\n")
            return found

        print("a plain consumer gets {!r} first, in {:.3f} s".format(*first("")))
        body, seconds = first("selector:colour = 'red'\n")
        print(f"a selector finds {body!r} in {seconds:.2f} s: {int(2e6 / seconds)}/s, in {running.peak_megabytes()} MB")
        alone, load = running.perf(others), start_perf(running.url, others)
        while load.poll() is None:
            first("selector:colour = 'red'\n")
        p99 = (round(report["delivered"]["latency_us"]["p99"]) for report in (alone, report_of(load)))
        print("another address: p99 {} µs alone, {} µs during scans".format(*p99))


def scheduled() -> None:
    with broker(SMALL_CACHE) as running:
        running.rate(f"{FILL} 5000000 -H AMQ_SCHEDULED_DELAY:86400000")
        consumer, producer, lateness = Stomp(running), Stomp(running), []
        consumer.request("SUBSCRIBE\nid:0\ndestination:perf\n")
        for _ in range(5):
            due = int(time.time() * 1000) + 300
            producer.request(f"SEND\ndestination:perf\nAMQ_SCHEDULED_TIME:{due}\n")
            consumer.read()
            lateness.append(time.time() * 1000 - due)
        print(f"5 million for tomorrow in {running.peak_megabytes()} MB; one due now is {max(lateness):.1f} ms late")


def pipeline(running: Broker, queue: str, headers: Callable[[int], str], selector: str = "") -> int:
    """Messages a second of broker CPU time, which leaves out this script's own slowness."""
    count, body = 400_000, b"\n" + b"x" * 200 + b"\0"
    frames = b"".join(f"SEND\ndestination:{queue}\n{headers(n)}".encode() + body for n in range(count))
    producer, consumer = Stomp(running), Stomp(running)
    for number in range(4):
        consumer.request(f"SUBSCRIBE\nid:{number}\ndestination:{queue}\n{selector}")
    before = running.cpu_seconds()
    with ThreadPoolExecutor() as pool:
        pool.submit(producer.socket.sendall, frames)
        left = count
        while left:
            left -= consumer.input.read1(1 << 20).count(0)
    return int(count / (running.cpu_seconds() - before))


def features() -> None:
    kinds: dict[str, tuple[Callable[[int], str], str]] = {
        "plain": (lambda n: "", ""),
        "selector": (lambda n: f"size:{n % 50}\n", "selector:size < 100 AND size IS NOT NULL\n"),
        "priorities": (lambda n: f"priority:{n * 7 % 10}\n", ""),
        "groups": (lambda n: f"JMSXGroupID:customer-{n * 7 % 1000}\n", ""),
        "expiry": (lambda n: f"expires:{4_000_000_000_000 - n}\n", ""),
        "duplicate-ids": (lambda n: f"_AMQ_DUPL_ID:{time.time_ns()}-{n}\n", ""),
    }
    with broker() as running:
        running.rate("--duration 1s")
        for name, kind in kinds.items():
            print(f"{name}: {median(pipeline(running, f'{name}{run}', *kind) for run in range(3))} a CPU second")


def routing() -> None:
    def write_all(frames: Iterable[str]) -> None:
        client.socket.sendall("".join(f"{frame}\n\0" for frame in frames).encode())
        client.request("SEND\ndestination:last\n")

    load = "--destination /topic/orders.eu --size 200 --consumers 1 --durable --duration 2s"
    with broker() as running:
        running.rate(load)
        print(f"alone: {running.rate(load)}/s")
        client = Stomp(running)
        write_all(f"SEND\ndestination:other.{n}\n" for n in range(10_000))
        write_all(f"SUBSCRIBE\nid:{n}\ndestination:/topic/other{n}.#\n" for n in range(10_000))
        print(f"beside 10,000 addresses and 10,000 wildcard subscriptions: {running.rate(load)}/s")


if __name__ == "__main__":
    run_named({"backlog": behind_a_backlog, "scheduled": scheduled, "features": features, "routing": routing})
