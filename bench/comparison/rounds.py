"""Takes the measurements in interleaved rounds, with one broker awake at a time."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

from .brokers import BROKERS
from .brokers.base import Broker
from .clients import JAVA, QPID_JMS_VERSION, Clients, qpid_jars, timed
from .disk import measure_disk
from .machine import checkout, describe_machine, java_version
from .measure import Measurement
from .processes import Failure
from .results import Figures, Plan, Results, Run, Sample
from .text import quantity
from .workloads import ARTEMIS, COMPARISON, DISK, LOADED_LATENCY, THROUGHPUT, Entrant, Workload

Cell = tuple[Workload, Entrant]


def install(entrants: set[Entrant]) -> dict[str, str]:
    """Returns the versions."""
    brokers = [broker for name, broker in BROKERS.items() if any(entrant.broker == name for entrant in entrants)]
    versions = {broker.title: version for broker in brokers if (version := broker.install())}
    if any(entrant.protocol == "jms" for entrant in entrants):
        qpid_jars()
        versions["Qpid JMS"] = QPID_JMS_VERSION
    if versions.keys() & {"Artemis", "Kafka", "Qpid JMS"}:
        versions["Java"] = java_version()
    return versions | {"Checkout": checkout()}


class Rounds:
    def __init__(self, folder: Path, plan: Plan, results: Results) -> None:
        self.folder = folder
        self.plan = plan
        self.results = results
        self.clients = Clients(folder)
        self.brokers: dict[str, Broker] = {}
        self.warm: set[Entrant] = set()
        self.failures: Counter[str] = Counter()
        self.began = time.monotonic()

    def run(self, cells: Sequence[Cell]) -> None:
        versions = install({entrant for _, entrant in cells})
        started = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
        self.results.runs.append(Run(started, asdict(self.plan), describe_machine(self.folder), versions))
        # A new rate would not match the samples that this run leaves in place.
        if all((LOADED_LATENCY, entrant) in cells for entrant in self.results.entrants(LOADED_LATENCY)):
            self.results.loaded_rate = 0
        workloads = list(dict.fromkeys(workload for workload, _ in cells))
        # A thousand queues stay behind and would weigh on the other rows, so their rounds come last.
        for has_many_queues, number in product((False, True), range(self.plan.rounds)):
            for workload in workloads:
                if (workload.shape.queues > 1) == has_many_queues:
                    self.take_turns(workload, [entrant for other, entrant in cells if other is workload], number)

    def take_turns(self, workload: Workload, entrants: list[Entrant], number: int) -> None:
        # A peer needs minutes for a backlog, which also evens out its noise, so it takes one turn.
        if workload.kind == "backlog" and number != self.plan.rounds // 2:
            entrants = [entrant for entrant in entrants if entrant.product == "spillway"]
        # Each round goes the other way, so that nobody always follows the same broker.
        for entrant in reversed(entrants) if number % 2 else entrants:
            self.sample(workload, entrant, number)

    def sample(self, workload: Workload, entrant: Entrant, number: int) -> None:
        sample = Sample(len(self.results.runs) - 1, workload.name, str(entrant))
        try:
            sample.figures = self.measure(self.paced(workload), entrant, sample)
            if entrant.product == "spillway" and sample.reordered():
                sample.figures = {}
                raise Failure(f"{sample.reordered()} messages came out of order")
        except (Failure, OSError) as error:
            sample.error = str(error).strip() or repr(error)
            self.failures[entrant.broker] += 1
        self.results.add(sample)
        figures = "  ".join(f"{name} {quantity(name, value)}" for name, value in sample.figures.items())
        place = f"{time.monotonic() - self.began:4.0f} s  round {number + 1}  {workload.name:<22} {entrant!s:<22}"
        print(place, figures or f"FAILED: {sample.error}", flush=True)

    def paced(self, workload: Workload) -> Workload:
        if workload is not LOADED_LATENCY:
            return workload
        if not self.results.loaded_rate:
            top = max(self.results.median(THROUGHPUT, entrant, "rate") or 0 for entrant in ARTEMIS)
            if not top:
                raise Failure("Artemis's top rate is unknown; run the throughput workload on it first")
            self.results.loaded_rate = int(float(f"{top / 2:.2g}"))
        return replace(workload, shape=replace(workload.shape, rate=self.results.loaded_rate))

    def measure(self, workload: Workload, entrant: Entrant, sample: Sample) -> Figures:
        if entrant == DISK:
            return measure_disk(self.folder, self.plan.seconds / 2)
        broker = self.wake(entrant.broker)
        try:
            if entrant not in self.warm:
                self.warm_up(broker, entrant)
            with broker.destination(self.name_for(workload, entrant), workload.shape) as destination:
                measurement = Measurement(
                    broker, entrant.protocol, destination, self.clients, self.plan, sample.reports
                )
                return measurement.take(workload)
        finally:
            if not broker.is_reused or not broker.is_alive():
                self.discard(entrant.broker)
            else:
                broker.pause()
            if entrant.protocol in JAVA:
                self.clients.wait_until_quiet()

    def name_for(self, workload: Workload, entrant: Entrant) -> str:
        """A failed run may leave messages behind, so the name changes after one."""
        return f"{workload.name}-{self.failures[entrant.broker]}"

    def wake(self, name: str) -> Broker:
        if name in self.brokers:
            self.brokers[name].resume()
            return self.brokers[name]
        broker = self.brokers[name] = BROKERS[name](self.folder / name)
        try:
            broker.start()
        except (Failure, OSError):
            self.discard(name)
            raise
        return broker

    def warm_up(self, broker: Broker, entrant: Entrant) -> None:
        """Mixes the workloads, so that a JIT compiler has seen their paths before any of them is timed."""
        seconds = self.plan.jvm_warmup * max(broker.warmth, 0.5 if entrant.protocol in JAVA else 0)
        mix = [workload for workload in COMPARISON if workload.warms and entrant in workload.entrants] or [THROUGHPUT]
        for workload in reversed(mix) if seconds else ():
            share = workload.warms / sum(other.warms for other in mix)
            length = f"{timed(0, seconds * share)} {broker.warmup_flags}".strip()
            with broker.destination(self.name_for(workload, entrant), workload.shape) as destination:
                self.clients.run(entrant.protocol, broker.url(entrant.protocol), destination, workload.shape, length)
        broker.pause()
        broker.resume()
        self.warm.add(entrant)

    def discard(self, name: str) -> None:
        self.brokers[name].remove()
        del self.brokers[name]
        self.warm = {entrant for entrant in self.warm if entrant.broker != name}

    def close(self) -> None:
        self.clients.close()
        for broker in self.brokers.values():
            broker.remove()
