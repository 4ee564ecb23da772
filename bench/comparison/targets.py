"""Judges Spillway's medians against the targets, and against what the machine allows."""

from typing import NamedTuple

from .results import FIGURES, Results
from .text import name_of
from .workloads import CLUSTER, DISK, LIMITS, RELAY, Entrant, Target, Workload

#: No target asks for more than this share of a measured limit.
ENOUGH = 0.8
#: What a journal writes beside each body.
OVERHEAD_BYTES = 150


class Limit(NamedTuple):
    value: float
    source: str


class Verdict(NamedTuple):
    rival: str
    #: How many times as good Spillway is, or None if a figure is missing.
    ratio: float | None
    outcome: str


def advantage(figure: str, ours: float, theirs: float) -> float:
    return ours / theirs if FIGURES[figure].more_is_better else theirs / max(ours, 1e-9)


def limit_of(results: Results, workload: Workload, figure: str) -> Limit | None:
    """The tightest of the limits that were measured. They are those of one node."""
    if workload in CLUSTER:
        return None
    sync, overwrite, first_write, read = (
        results.median(LIMITS, DISK, name) for name in ("sync", "overwrite", "first_write", "read")
    )
    round_trip, relay = results.median(LIMITS, RELAY, "round_trip"), results.median(workload, RELAY, "rate")
    shape = workload.shape
    limits = [Limit(relay, "the relay")] if relay and figure == "rate" else []
    if sync and overwrite and first_write and read and shape.durable:
        megabytes = (shape.size + OVERHEAD_BYTES) / 1e6
        bandwidths = {"rate": overwrite, "fill": 1 / (1 / overwrite + 1 / first_write), "drain": read}
        if figure in bandwidths:
            limits.append(Limit(bandwidths[figure] / megabytes, "the disk"))
        if round_trip and figure == "rate" and shape.producers == shape.in_flight == 1:
            limits.append(Limit(1e6 / (sync + round_trip), "a synced write and a round trip"))
    return min(limits, default=None)


def rivals_of(target: Target, ours: Entrant) -> list[Entrant]:
    return [rival for rival in target.rivals if not target.same_protocol or rival.protocol == ours.protocol]


def applies(workload: Workload, target: Target, ours: Entrant) -> bool:
    is_rival = any(ours in other.rivals for other in workload.targets)
    return not is_rival and (not target.rivals or bool(rivals_of(target, ours)))


def best_rival(results: Results, workload: Workload, target: Target, ours: Entrant) -> Entrant | None:
    figure = target.chosen_by or target.figure
    scores = {rival: value for rival in rivals_of(target, ours) if (value := results.median(workload, rival, figure))}
    return max(scores, key=lambda rival: advantage(figure, scores[rival], 1)) if scores else None


def judge(results: Results, workload: Workload, target: Target, ours: Entrant) -> Verdict:
    value, limit = results.median(workload, ours, target.figure), limit_of(results, workload, target.figure)
    rival = best_rival(results, workload, target, ours)
    if target.rivals:
        theirs = results.median(workload, rival, target.figure) if rival else None
    else:
        theirs = target.bound or (limit.value if limit else None)
    name = name_of(rival) if rival else ""
    if any(sample.error for sample in results.cell(workload, ours)):
        return Verdict(name, None, "**failed**")
    if value is None or theirs is None:
        return Verdict(name, None, "not measured")
    ratio = advantage(target.figure, value, theirs)
    if ratio >= target.factor:
        absent = [other for other in rivals_of(target, ours) if not results.values(workload, other, target.figure)]
        return Verdict(name, ratio, f"open: no figure for {'; '.join(map(name_of, absent))}" if absent else "met")
    if limit and value >= ENOUGH * limit.value:
        return Verdict(name, ratio, f"met by reaching {value / limit.value:.0%} of {limit.source}")
    return Verdict(name, ratio, "**missed**")
