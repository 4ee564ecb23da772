#!/usr/bin/env python3
"""Mixes all features while clients come and go: `bench/soak.py [--minutes N]`. Needs openssl.

Fails unless memory, descriptors, threads and disk use stay flat, and the counts balance.
"""

import argparse
import base64
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from statistics import median

from harness import BINARY, Broker, broker, report_of, start_perf, wait_until
from soaking.scenes import CONFIG, PAIR, SCENES, TOPICS, Scene
from soaking.stage import PASSWORD, Stage
from transports import tls_config

SAMPLE_SECONDS = 2
DISCARDS = ("dead_lettered", "expired", "purged", "moved", "replaced", "displaced", "filtered")
# A median may rise by a tenth, and by this much for what happens to be under way.
SLACK = {"RSS, MB": 2, "descriptors": 4, "threads": 4, "disk, MB": 8, "addresses": 10, "queues": 2}

Sample = dict[tuple[str, str], float]


def config_of(keys: Path, far: Broker) -> str:
    hashed = subprocess.check_output([BINARY, "user", "hash"], input=PASSWORD, text=True).strip()
    user = f'users.ann = {{ password-hash = "{hashed}", roles = ["app", "admin"] }}\n'
    bridge = f'bridges.far = {{ queue = "outbox", address = "inbox", url = "amqp://127.0.0.1:{far.ports["AMQP"]}" }}\n'
    return tls_config(keys) + user + bridge + CONFIG


def play(stage: Stage, scene: Scene, over: threading.Event) -> int:
    """Half of the time on a connection that lasts the whole run, so that what leaks within one shows too."""
    times = 0
    with stage.connect() as lifelong:
        while not over.wait(SCENES[scene] * random.uniform(0.5, 1.5)):
            if times % 2:
                scene(stage, lifelong)
            else:
                with stage.connect() as passing:
                    scene(stage, passing)
                    passing.request("DISCONNECT\n")
            times += 1
    return times


def sample(stage: Stage) -> Sample:
    taken: Sample = {}
    for name, running in (("broker", stage.near), ("bridge's target", stage.far)):
        report = running.api("broker")
        taken[name, "RSS, MB"] = running.status("VmRSS") * 1024 / 1e6
        taken[name, "descriptors"] = len(os.listdir(f"/proc/{running.process.pid}/fd"))
        taken[name, "threads"] = running.status("Threads")
        taken[name, "disk, MB"] = running.disk_megabytes()
        taken[name, "addresses"], taken[name, "queues"] = report["address_count"], report["queue_count"]
    return taken


def soak(stage: Stage, seconds: float) -> list[Sample]:
    samples, over, began = [], threading.Event(), time.monotonic()
    flags = stage.perf_flags("/queue/steady", f"{PAIR} --rate 50 --duration {int(seconds)}s")
    with start_perf(stage.any_url(("AMQP",)), flags) as steady, ThreadPoolExecutor(len(SCENES)) as pool:
        players = [pool.submit(play, stage, scene, over) for scene in SCENES]
        try:
            while time.monotonic() < began + seconds:
                for failed in wait(players, SAMPLE_SECONDS, FIRST_EXCEPTION).done:
                    failed.result()
                samples.append(sample(stage))
                if len(samples) % 30 == 0:
                    figures = "; ".join(f"{what} {samples[-1]['broker', what]:.0f}" for what in SLACK)
                    print(f"{time.monotonic() - began:.0f} s: {figures}", file=sys.stderr, flush=True)
            stage.passed("steady", report_of(steady)["confirmed"]["messages"])
        finally:
            over.set()
            steady.kill()
    print(
        f"{sum(player.result() for player in players):,} scenes, with {next(stage.connections):,} connections besides those of perf"
    )
    return samples


def growths(samples: list[Sample]) -> list[str]:
    """The first fifth of the run is the warm-up. The last must be no higher than the second."""
    faults = []
    print("\n| Median in each fifth | Warm-up | 2 | 3 | 4 | 5 | Peak |\n| --- |" + " ---: |" * 6)
    for name, what in samples[0]:
        values = [taken[name, what] for taken in samples]
        fifths = [median(values[len(values) * n // 5 : len(values) * (n + 1) // 5]) for n in range(5)]
        print(f"| {name}: {what} |", *(f"{round(value, 1):g} |" for value in [*fifths, max(values)]))
        if fifths[4] > fifths[1] * 1.1 + SLACK[what]:
            faults.append(f"{name}: {what} grew from {fifths[1]:.1f} to {fifths[4]:.1f}")
    return faults


def imbalances(stage: Stage) -> list[str]:
    api, faults = stage.near.api, []
    # Only the bridge's consumer stays.
    wait_until(lambda: api("broker")["consumer_count"] <= 1 and api("bridges/far")["lag"] == 0)
    discarded = Counter({"deleted": stage.abandoned})
    for queue in api("queues?limit=1000")["items"]:
        own = {why: queue[f"{why}_count"] for why in DISCARDS}
        discarded.update(own)
        if queue["added_count"] != queue["acknowledged_count"] + sum(own.values()) + queue["message_count"]:
            faults.append(f"a queue does not balance: {queue}")
    discarded["deleted"] += sum(address["deleted_count"] for address in api("addresses?limit=1000")["items"])
    added, consumed, held = (api("broker")[f"{name}_count"] for name in ("added", "acknowledged", "message"))
    print(f"\n{added:,} in = {consumed:,} consumed + {discarded.total():,} discarded + {held:,} held")
    print("discarded:", ", ".join(f"{number:,} {why}" for why, number in discarded.items()))
    if added != consumed + discarded.total() + held:
        faults.append(f"the broker is off by {added - consumed - discarded.total() - held}")

    claims = [(path, name, number) for path, counts in stage.ledger.items() for name, number in counts.items()]
    found = [api(path)[name] for path, name, _ in claims]
    claims.append(("the bridge's target", "added_count", stage.ledger["queues/outbox"]["added_count"]))
    found.append(stage.far.api("broker")["added_count"])
    for (path, name, number), actual in zip(claims, found, strict=True):
        if actual != number:
            faults.append(f"{path} has {name} {actual}, but the clients counted {number}")
    print(f"{len(claims)} counters compared with the clients' own")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds = parser.parse_args().minutes * 60
    with (
        tempfile.TemporaryDirectory() as keys,
        broker('journal = { file-size = "1MiB", compact-min-files = 2 }\n') as far,
        broker(config_of(Path(keys), far)) as near,
    ):
        near.http_headers["Authorization"] = f"Basic {base64.b64encode(f'ann:{PASSWORD}'.encode()).decode()}"
        for topic in TOPICS:
            near.api(f"addresses/{topic}", method="PUT")
        stage = Stage(near, far, Path(keys))
        faults = growths(soak(stage, seconds)) + imbalances(stage)
        faults += [line for line in (near.folder / "log").read_text().splitlines() if " ERROR " in line]
        report = near.api("broker")
        print(f"{report['journal']['compaction_count']} compactions, {report['configuration']['reload_count']} reloads")
        print(f"of one core: broker {near.cpu_seconds() / seconds:.1%}, clients {sum(os.times()[:4]) / seconds:.1%}")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
