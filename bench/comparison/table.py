"""Writes the results as Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from .brokers import BROKERS
from .results import FIGURES, Results
from .targets import ENOUGH, applies, judge, limit_of
from .text import name_of, number, quantity, title_of, with_layout
from .workloads import CLUSTER, COMPARISON, LIMITS, OTHER_SIZES, SLOW_DISK, SWEEP, Entrant, Workload

COLUMNS = {
    "flow": ("rate", "cpu"),
    "latency": ("p99", "p50", "rate", "cpu"),
    "backlog": ("fill", "drain", "cpu", "rss"),
    "idle": ("idle", "rss"),
}


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *rows))


def summary(results: Results, workload: Workload, entrant: Entrant, figure: str, spread: bool = True) -> str:
    values = results.values(workload, entrant, figure)
    if not values:
        return "failed" if results.cell(workload, entrant) else ""
    middle = median(values)
    if not spread or len(values) == 1 or not middle:
        return quantity(figure, middle)
    return f"{quantity(figure, middle)} (−{1 - min(values) / middle:.0%}, +{max(values) / middle - 1:.0%})"


def conditions(results: Results) -> Iterator[str]:
    runs = results.runs_in_use()
    if len(runs) > 1:
        yield f"These figures come from {len(runs)} runs. A ratio across runs is less sure than one within a run."
    facts: dict[str, list[str]] = {}
    for run in runs:
        method = "{rounds} × {seconds:g} s, each after {warmup:g} s; a JVM first warms up for {jvm_warmup:g} s"
        described = {"Started": run.started, **run.machine, **run.versions, "Rounds": method.format(**run.plan)}
        for name, value in described.items():
            facts.setdefault(name, []).append(value)
    yield table(["", ""], ([name, " / ".join(dict.fromkeys(values))] for name, values in facts.items()))


def verdicts(results: Results) -> Iterator[list[str]]:
    for workload in (*COMPARISON, *OTHER_SIZES, *CLUSTER):
        for target in workload.targets:
            goal, needed = f"{FIGURES[target.figure].title} against {target.against}", f"{target.factor:.2g}×"
            for ours in results.entrants(workload):
                if ours.product == "spillway" and applies(workload, target, ours):
                    rival, ratio, outcome = judge(results, workload, target, ours)
                    shown = "" if ratio is None else f"{number(ratio)}×"
                    yield [
                        f"`{workload.name}`",
                        goal,
                        with_layout(ours.protocol.upper(), ours),
                        rival,
                        needed,
                        shown,
                        outcome,
                    ]


def details(results: Results, workload: Workload) -> Iterator[str]:
    columns = COLUMNS[workload.kind]
    rows = [
        [
            name_of(entrant),
            "yes" if BROKERS[entrant.broker].syncs and workload.shape.durable else "no",
            *(summary(results, workload, entrant, figure, spread=figure != "p50") for figure in columns),
        ]
        for entrant in results.entrants(workload)
    ]
    yield f"## {title_of(workload, results)}"
    yield table(["Broker", "Syncs", *(FIGURES[figure].title for figure in columns)], rows)
    for figure in columns if workload.kind != "latency" else ():
        if limit := limit_of(results, workload, figure):
            yield f"{FIGURES[figure].title} limit: {quantity(figure, limit.value)}, set by {limit.source}."


def limits(results: Results) -> Iterator[list[str]]:
    for entrant in LIMITS.entrants:
        for figure in FIGURES:
            if results.values(LIMITS, entrant, figure):
                yield [FIGURES[figure].title, summary(results, LIMITS, entrant, figure)]


def alone(results: Results, workloads: Sequence[Workload]) -> str:
    columns = ("rate", "cpu", "p99")
    rows = (
        [workload.title, entrant.protocol.upper()]
        + [summary(results, workload, entrant, figure, spread=figure == "rate") for figure in columns]
        for workload in workloads
        for entrant in results.entrants(workload)
    )
    return table(["Load", "Protocol", *(FIGURES[figure].title for figure in columns)], rows)


def sections(results: Results) -> Iterator[str]:
    yield "# Spillway beside its peers"
    yield (
        "Each figure is the median of its rounds, with the lowest and highest in brackets. Rates count messages that "
        "were confirmed, delivered and verified. CPU is the broker's, on all its nodes. *Syncs* means before it confirms."
    )
    yield from conditions(results)
    if rows := list(verdicts(results)):
        yield "## Targets"
        yield (
            "A ratio says how many times as good Spillway is: for CPU, latency and memory, 5× means a fifth. "
            f"A target for a rate is also met at {ENOUGH:.0%} of the row's limit."
        )
        yield table(["Workload", "Target", "Over", "Rival", "Needs", "Ratio", "Outcome"], rows)
    if rows := list(limits(results)):
        yield f"## {LIMITS.title}"
        yield table(["", ""], rows)
    for workload in (*COMPARISON, *OTHER_SIZES, *CLUSTER):
        if workload is not LIMITS and results.entrants(workload):
            yield from details(results, workload)
    for title, group in (("Spillway at 2 ms a sync", SLOW_DISK), ("Spillway by size and by connections", SWEEP)):
        if any(results.entrants(workload) for workload in group):
            yield f"## {title}"
            yield alone(results, group)
    if reordered := [sample for sample in results.samples if sample.reordered() and not sample.error]:
        yield "## Out of order"
        yield "These figures stand, although some messages overtook others between one producer and one consumer."
        yield "\n".join(f"- `{one.workload}` on `{one.entrant}`: {one.reordered():,} messages" for one in reordered)
    if failed := [sample for sample in results.samples if sample.error]:
        yield "## Failures"
        yield "\n".join(f"- `{one.workload}` on `{one.entrant}`: {one.error.splitlines()[0]}" for one in failed)


def markdown(results: Results) -> str:
    return "\n\n".join(sections(results)) + "\n"
