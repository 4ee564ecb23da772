#!/usr/bin/env python3
"""Measures deep backlogs: `bench/depth.py [NAME...]`. Needs 25 GB of disk, and root to empty the page cache."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from harness import (
    BINARY,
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


def empty_page_cache() -> None:
    subprocess.run(["sync"], check=True)
    Path("/proc/sys/vm/drop_caches").write_text("3")


def backlog(size: str, count: int, fitting: int) -> None:
    fill, drain = f"--size {size} --consumers 0 --count", f"--size {size} --producers 0 --count"
    with broker() as roomy:
        roomy.rate("--duration 1s")
        rates = [(roomy.rate(f"{fill} {fitting}"), roomy.rate(f"{drain} {fitting}")) for _ in range(3)]
    print(f"in memory: fill {median(rate for rate, _ in rates)}/s, drain {median(rate for _, rate in rates)}/s")
    with broker(SMALL_CACHE) as paging:
        print(f"paging: fill {paging.rate(f'{fill} {count}')}/s in {paging.peak_megabytes()} MB")
        for kill in (True, False):
            paging.stop(kill)
            empty_page_cache()
            print(
                f"restart after a {'kill' if kill else 'stop'}: {paging.start():.2f} s in {paging.peak_megabytes()} MB"
            )
        print(f"paging: drain {paging.rate(f'{drain} {count}')}/s in {paging.peak_megabytes()} MB")


def steady_flow() -> None:
    with broker(SMALL_CACHE) as running:
        print(f"no backlog: {running.rate('--warmup 1s --duration 3s')}/s")
        running.rate("--consumers 0 --count 6000000")
        loads = [
            start_perf(running.url, f"{side} 0 --duration 3s {THROUGHPUT}") for side in ("--consumers", "--producers")
        ]
        added, taken = (rate_of(json.loads(load.communicate()[0])) for load in loads)
        paged = running.api("addresses/perf")["paged_messages"]
        print(f"through {paged} paged: {added}/s in, {taken}/s out, in {running.peak_megabytes()} MB")


def stalled_subscription() -> None:
    def run(running: Broker, rate: int) -> tuple[int, ...]:
        other = start_perf(running.url, "--destination other --producers 1 --consumers 1 --rate 2000 --duration 2s")
        live = running.perf(
            f"--destination /topic/news --consumers 1 --durable --prefetch 10000 --rate {rate} --duration 2s"
        )
        return rate_of(live), *(round(report["delivered"]["latency_us"]["p99"]) for report in (live, report_of(other)))

    def measure(running: Broker, rate: int) -> str:
        medians = [median(column) for column in zip(*(run(running, rate) for _ in range(3)), strict=True)]
        return "{}/s, p99 {} µs on the topic and {} µs on another address".format(*medians)

    with broker(SMALL_CACHE) as running:
        half = running.rate("--destination fill --consumers 0 --duration 3s") // 2
    with broker(SMALL_CACHE) as running:
        running.rate("--duration 1s")
        print("all keep up:", measure(running, half))
        stall = ["receive", "/topic/news", "--durable", "stalled", "--client-id", "slow", "--count", "0"]
        subprocess.run([BINARY, *stall, "--url", running.url], check=True)
        running.rate("--destination /topic/news --consumers 0 --count 2000000")
        print("one is stalled:", measure(running, half))


def many_addresses() -> None:
    with broker(SMALL_CACHE, open_files=1024) as running:
        client, body = Stomp(running), b"x" * 1024
        for name, addresses, messages in (("few", 10_000, 5), ("deep", 1000, 1000)):
            send = "SEND\ndestination:{}.{}\ncontent-length:1024\n"
            frames = b"".join(send.format(name, index).encode() + b"\n" + body + b"\0" for index in range(addresses))
            began = time.monotonic()
            for _ in range(messages):
                client.socket.sendall(frames)
            client.request("SEND\ndestination:last\n")
            print(
                f"{addresses} addresses x {messages}: {int(addresses * messages / (time.monotonic() - began))}/s",
                end=" ",
            )
            print(f"in {running.peak_megabytes()} MB")
        running.stop(kill=True)
        print(f"restart after a kill: {running.start():.2f} s in {running.peak_megabytes()} MB")
        client, began = Stomp(running), time.monotonic()
        for index in range(1000):
            client.write(f"SUBSCRIBE\nid:{index}\ndestination:deep.{index}\n")
        left = 1000 * 1000
        while left:
            left -= client.input.read1(1 << 20).count(0)
        print(f"draining 1000 at once: {int(1e6 / (time.monotonic() - began))}/s in {running.peak_megabytes()} MB")


def large_messages() -> None:
    small = "--destination small --producers 1 --consumers 1 --rate 2000 --duration 3s"
    large = "--size 100MiB --producers 1 --consumers 1 --in-flight 1"
    with broker(SMALL_CACHE) as running:
        running.rate("--duration 1s")
        alone = running.perf(small)["delivered"]["latency_us"]
        load = start_perf(running.url, f"{large} --duration 3s")
        beside = running.perf(small)["delivered"]["latency_us"]
        print(
            f"100 MiB: {report_of(load)['delivered']['megabytes_per_second']:.0f} MB/s in {running.peak_megabytes()} MB"
        )
        print(
            f"small messages: p99 {alone['p99']:.0f} µs alone; {beside['p99']:.0f} µs, at most {beside['max']:.0f}, beside them"
        )


def stragglers() -> None:
    """Each round pages 100,000 messages, leaves one unacknowledged and consumes the rest."""
    with broker(SMALL_CACHE) as running:
        holder, held = Stomp(running), []
        for index in range(200):
            running.rate("--consumers 0 --count 100000")
            holder.write(f"SUBSCRIBE\nid:{index}\ndestination:perf\nack:client-individual\nprefetch-count:1\n")
            held.append(holder.read()[1])
            drain = start_perf(running.url, f"--producers 0 --count 99999 {THROUGHPUT}")
            drain.communicate()
        wait_until(lambda: running.api("broker")["disk"]["page_file_bytes"] < 1e6)
        print(f"20 GB passed; the data folder holds {running.disk_megabytes()} MB")
        running.stop(kill=True)
        running.start()
        reader = Stomp(running)
        reader.write("SUBSCRIBE\nid:0\ndestination:perf\n")
        print(f"{sum(reader.read()[1] == body for body in held)} of {len(held)} held messages are intact after a kill")


MEASUREMENTS: dict[str, Callable[[], None]] = {
    "1KiB": lambda: backlog("1KiB", 10_000_000, 600_000),
    "100B": lambda: backlog("100", 50_000_000, 2_500_000),
    "steady": steady_flow,
    "stalled": stalled_subscription,
    "addresses": many_addresses,
    "large": large_messages,
    "stragglers": stragglers,
}

if __name__ == "__main__":
    run_named(MEASUREMENTS)
