"""Takes one measurement on a running broker."""

from dataclasses import dataclass, field, replace

from harness import Json

from .brokers.base import Broker
from .clients import Clients, timed
from .processes import Failure
from .results import Figures, Plan
from .workloads import Shape, Workload


@dataclass
class Measurement:
    broker: Broker
    protocol: str
    destination: str
    clients: Clients
    plan: Plan
    reports: list[Json] = field(default_factory=list)

    def take(self, workload: Workload) -> Figures:
        for node in self.broker.nodes:
            node.reset_peak()
        match workload.kind:
            case "backlog":
                return self.backlog(workload.shape)
            case "idle":
                return self.idle(workload.shape)
            case "limits":
                return {"round_trip": 1e6 / self.load(workload.shape, timed(0.1, self.plan.seconds / 2))["rate"]}
            case "latency":
                with self.broker.compacting():
                    return self.flow(workload.shape)
            case "flow":
                return self.flow(workload.shape)

    def load(self, shape: Shape, length: str) -> Figures:
        before = self.broker.cpu_seconds()
        report = self.clients.run(self.protocol, self.broker.url(self.protocol), self.destination, shape, length)
        cpu = self.broker.cpu_seconds() - before
        self.reports.append(report)
        # A message counts once, however many subscribers get it.
        copies = {"confirmed": 1, "delivered": shape.consumers if shape.topic else 1}
        sides = [side for side in copies if report[side]]
        rate = min(report[side]["per_second"] / copies[side] for side in sides)
        if not rate:
            raise Failure("no message passed after the warm-up")
        figures = {"rate": rate, "cpu": 1e6 * cpu / report[sides[0]]["messages"]}
        latency = report[sides[-1]]["latency_us"] or {}
        return figures | {name: latency[name] for name in ("p50", "p99") if name in latency}

    def flow(self, shape: Shape) -> Figures:
        figures = self.load(shape, timed(self.plan.warmup, self.plan.seconds)) | self.peak()
        if not shape.consumers:
            self.load(replace(shape, producers=0, consumers=1), f"--count {self.reports[0]['sent']}")
        return figures

    def backlog(self, shape: Shape) -> Figures:
        length = f"--count {self.plan.backlog_bytes // shape.size}"
        fill = self.load(replace(shape, consumers=0), length)
        # A backlog that matters is larger than memory, so the drain must come from the disk.
        self.broker.evict_from_page_cache()
        drain = self.load(replace(shape, producers=0), length)
        return {"fill": fill["rate"], "drain": drain["rate"], "cpu": fill["cpu"] + drain["cpu"]} | self.peak()

    def idle(self, shape: Shape) -> Figures:
        before = self.broker.peak_bytes()
        url = self.broker.url(self.protocol)
        self.reports.append(self.clients.run(self.protocol, url, self.destination, shape, timed(0, 1)))
        return {"idle": (self.broker.peak_bytes() - before) / 1e3 / shape.consumers} | self.peak()

    def peak(self) -> Figures:
        return {"rss": self.broker.peak_bytes() / 1e6}
