"""Holds every sample, and keeps them in a JSON file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness import Json

from .workloads import Entrant, Workload

Figures = dict[str, float]


class Figure(NamedTuple):
    title: str
    unit: str
    more_is_better: bool


FIGURES = {
    "rate": Figure("Rate", "/s", True),
    "fill": Figure("Fill", "/s", True),
    "drain": Figure("Drain", "/s", True),
    "cpu": Figure("CPU per message", " µs", False),
    "p50": Figure("p50", " µs", False),
    "p99": Figure("p99", " µs", False),
    "rss": Figure("Peak RSS", " MB", False),
    "idle": Figure("RSS per connection", " KB", False),
    "sync": Figure("A synced 4 KiB overwrite", " µs", False),
    "overwrite": Figure("Synced 1 MiB overwrites", " MB/s", True),
    "first_write": Figure("Synced 1 MiB first writes", " MB/s", True),
    "read": Figure("Direct 1 MiB reads", " MB/s", True),
    "round_trip": Figure("A loopback round trip", " µs", False),
}


@dataclass(frozen=True)
class Plan:
    """Times are seconds."""

    rounds: int
    warmup: float
    seconds: float
    jvm_warmup: float
    backlog_bytes: int


@dataclass
class Run:
    started: str
    plan: Json
    machine: dict[str, str]
    versions: dict[str, str]


@dataclass
class Sample:
    #: An index into the runs.
    run: int
    workload: str
    entrant: str
    figures: Figures = field(default_factory=dict)
    error: str = ""
    #: What the client printed.
    reports: list[Json] = field(default_factory=list)

    def reordered(self) -> int:
        return sum(report["faults"]["reordered"] for report in self.reports)


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        saved = json.loads(path.read_text()) if path.exists() else {}
        self.runs = [Run(**run) for run in saved.get("runs", [])]
        self.samples = [Sample(**sample) for sample in saved.get("samples", [])]
        #: The rate of the loaded latency row, or 0 until it is known.
        self.loaded_rate: int = saved.get("loaded_rate", 0)

    def add(self, new: Sample) -> None:
        """Replaces what earlier runs measured for the same cell."""
        cell = (new.workload, new.entrant)
        self.samples = [old for old in self.samples if old.run == new.run or (old.workload, old.entrant) != cell]
        self.samples.append(new)
        runs, samples = [asdict(run) for run in self.runs], [asdict(sample) for sample in self.samples]
        # The rename keeps an interruption from leaving half a file.
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps({"runs": runs, "loaded_rate": self.loaded_rate, "samples": samples}, indent=1))
        partial.replace(self.path)

    def cell(self, workload: Workload, entrant: Entrant) -> list[Sample]:
        return [sample for sample in self.samples if (sample.workload, sample.entrant) == (workload.name, str(entrant))]

    def entrants(self, workload: Workload) -> list[Entrant]:
        return [entrant for entrant in workload.entrants if self.cell(workload, entrant)]

    def values(self, workload: Workload, entrant: Entrant, figure: str) -> list[float]:
        return [sample.figures[figure] for sample in self.cell(workload, entrant) if figure in sample.figures]

    def median(self, workload: Workload, entrant: Entrant, figure: str) -> float | None:
        values = self.values(workload, entrant, figure)
        return median(values) if values else None

    def runs_in_use(self) -> list[Run]:
        return [self.runs[index] for index in sorted({sample.run for sample in self.samples})]
