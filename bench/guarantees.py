#!/usr/bin/env python3
"""Measures idempotent sends, bridges, replay and seeking: `bench/guarantees.py [NAME...]`. Needs 5 GB of disk."""

import time
from datetime import UTC, datetime
from statistics import median

from harness import (
    SMALL_CACHE,
    THROUGHPUT,
    Broker,
    Stomp,
    broker,
    rate_of,
    report_of,
    run_named,
    start_perf,
    wait_until,
)

LOAD = "--warmup 300ms --duration 1200ms"
RETAINING = f'{SMALL_CACHE}address-settings.kept.retention-bytes = "10GiB"\n'


def amqp_url(running: Broker) -> str:
    return f"amqp://127.0.0.1:{running.ports['AMQP']}"


def idempotent() -> None:
    with broker() as running:
        for url in (running.url, amqp_url(running)):
            loads = [f"{LOAD} {THROUGHPUT} {flag}" for flag in ("", "--idempotent")]
            rounds = [[rate_of(report_of(start_perf(url, load))) for load in loads] for _ in range(5)]
            plain, numbered = (median(rates) for rates in zip(*rounds, strict=True))
            print(f"{url.partition(':')[0]}: plain {plain}/s, idempotent {numbered}/s: {numbered / plain:.0%}")


def bridge() -> None:
    """From a producer at the edge to the hub's disk, against the same producer sending to the hub."""
    count = 600_000
    fill = f"--consumers 0 --count {count}"

    def both_ways() -> tuple[int, int]:
        with broker() as hub:
            direct = hub.rate(fill)
        with broker() as hub, broker(f'bridges.up = {{ queue = "perf", url = "{amqp_url(hub)}" }}') as edge:
            began = time.monotonic()
            edge.rate(fill)
            wait_until(lambda: edge.api("bridges/up")["forwarded_count"] == count)
            return direct, int(count / (time.monotonic() - began))

    direct, bridged = (median(rates) for rates in zip(*(both_ways() for _ in range(3)), strict=True))
    print(f"direct {direct}/s, bridged {bridged}/s: {bridged / direct:.0%}")


def replay() -> None:
    count = 10_000_000
    with broker(RETAINING) as running:
        began = time.time()
        running.rate(f"--destination kept --size 200 --consumers 0 --count {count}")
        ended = time.time()
        read = f"--destination kept --size 200 --producers 0 --consumers 1 --prefetch 10000 --count {count}"
        print(f"drain {running.rate(read)}/s, replay {running.rate(f'{read} --from-offset first')}/s")

        def seek(start: str) -> float:
            reader, asked = Stomp(running), time.monotonic()
            reader.write(f"SUBSCRIBE\nid:0\ndestination:kept\nack:client\nprefetch-count:1\nfrom-offset:{start}\n")
            reader.read()
            millis = (time.monotonic() - asked) * 1000
            reader.close()
            return millis

        offsets = [str(count * step // 20) for step in range(20)]
        moments = (began + (ended - began) * (step + 0.5) / 21 for step in range(20))
        times = [datetime.fromtimestamp(moment, UTC).isoformat() for moment in moments]
        for kind, starts in (("offset", offsets), ("time", times)):
            millis = [seek(start) for start in starts]
            print(f"first message by {kind}: median {median(millis):.1f} ms, at most {max(millis):.1f} ms")
        print(f"in {running.peak_megabytes()} MB")


if __name__ == "__main__":
    run_named({"idempotent": idempotent, "bridge": bridge, "replay": replay})
