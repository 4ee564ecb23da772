#!/usr/bin/env python3
"""Times an operator's tools on a large broker: `bench/operations.py [--queues N] [--messages N]`. Needs 25 GB of disk."""

import argparse
import json
import time
from statistics import median
from urllib.parse import quote

from harness import SMALL_CACHE, Broker, Json, Stomp, broker, report_of, start_perf


def timed(running: Broker, path: str, body: Json | None = None) -> tuple[float, bytes]:
    began = time.monotonic()
    answer = running.fetch(path, body)
    return time.monotonic() - began, answer


def show_times(running: Broker, what: str, paths: list[str]) -> None:
    millis = [timed(running, path)[0] * 1000 for path in paths]
    print(f"{what}: median {median(millis):.1f} ms, at most {max(millis):.1f} ms", flush=True)


def act(running: Broker, queue: str, action: str, choice: Json) -> tuple[float, int]:
    seconds, answer = timed(running, f"/api/v1/queues/{queue}/{action}", choice)
    return seconds, json.loads(answer)["count"]


def add_queues(running: Broker, count: int) -> None:
    client = Stomp(running)
    for index in range(count - 1):
        client.write(f"SEND\ndestination:orders.{index}\n", b"x" * 100)
    client.request(f"SEND\ndestination:orders.{count - 1}\n", b"x" * 100)
    client.close()


def read_pages(running: Broker, depth: int) -> None:
    for page in (
        "broker",
        "alarms",
        "queues",
        "queues?limit=1000&after=orders.5",
        "queues?sort=-oldest_message_age_ms",
        "queues?search=99&sort=-message_count",
        "addresses?limit=1000&sort=-page_file_bytes",
        f"addresses?match={quote('orders.#')}",
    ):
        show_times(running, page, [f"/api/v1/{page}"] * 20)
    # Each place is visited once, so that its blocks have to be read.
    for limit in (100, 1000):
        places = [depth * step // 20 + limit * 10 for step in range(20)]
        paths = [f"/api/v1/queues/perf/messages?limit={limit}&after={place}" for place in places]
        show_times(running, f"browse {limit} across the backlog", paths)
    show_times(running, f"scrape of {len(running.fetch('/metrics')) / 1e6:.0f} MB", ["/metrics"] * 5)


def move_and_purge(running: Broker, depth: int, fill_rate: int) -> None:
    seconds, count = act(running, "perf", "move", {"target": "moved", "limit": depth // 2})
    print(f"move {count}: {count / seconds:.0f}/s, {count / seconds / fill_rate:.0%} of the fill rate")

    bystander = start_perf(running.url, "--destination other --producers 1 --consumers 1 --rate 1000 --duration 3s")
    seconds, count = act(running, "perf", "move", {"target": "moved"})
    latency = report_of(bystander)["delivered"]["latency_us"]
    print(f"move {count} beside traffic: {count / seconds:.0f}/s; its p99 is {latency['p99'] / 1000:.1f} ms")

    seconds, _ = act(running, "moved", "purge", {"selector": "colour = 'none'"})
    print(f"a selector that matches nothing: {depth / seconds:.0f}/s")
    seconds, count = act(running, "moved", "purge", {})
    if count != depth:
        raise RuntimeError(f"{count} of {depth} messages were there to purge")
    print(f"purge {count}: {seconds * 1000:.0f} ms; in all {running.peak_megabytes()} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queues", type=int, default=10_000)
    parser.add_argument("--messages", type=int, default=10_000_000)
    parser.add_argument("--size", default="1KiB")
    flags = parser.parse_args()
    with broker(SMALL_CACHE) as running:
        add_queues(running, flags.queues)
        fill_rate = running.rate(f"--size {flags.size} --consumers 0 --count {flags.messages}")
        print(f"{flags.queues} queues; fill {flags.messages} of {flags.size}: {fill_rate}/s")
        read_pages(running, flags.messages)
        move_and_purge(running, flags.messages, fill_rate)


if __name__ == "__main__":
    main()
