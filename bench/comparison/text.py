"""Names and numbers as the table and the chart show them."""

from .brokers import BROKERS
from .results import FIGURES, Results
from .workloads import LOADED_LATENCY, Entrant, Workload


def number(value: float) -> str:
    """Three digits are more than any of these measurements can vouch for."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def quantity(figure: str, value: float) -> str:
    unit = FIGURES[figure].unit
    return f"{number(value / 1000)} ms" if unit == " µs" and value >= 1000 else number(value) + unit


def with_layout(text: str, entrant: Entrant) -> str:
    return ", ".join(filter(None, (text, BROKERS[entrant.broker].layout)))


def name_of(entrant: Entrant) -> str:
    broker = BROKERS[entrant.broker]
    if entrant.protocol in ("stomp", "amqp"):
        return with_layout(f"{broker.title}, {entrant.protocol.upper()}", entrant)
    if entrant.protocol in ("kafka", "nats"):
        return with_layout(f"{broker.title}, {'synced' if broker.syncs else 'default'}", entrant)
    return broker.title


def title_of(workload: Workload, results: Results) -> str:
    if workload is LOADED_LATENCY and results.loaded_rate:
        return f"{workload.title}: {results.loaded_rate:,} a second"
    if workload.kind == "backlog":
        runs = {sample.run for sample in results.samples if sample.workload == workload.name}
        sizes = sorted({results.runs[run].plan["backlog_bytes"] / 1e9 for run in runs})
        return f"{workload.title}: {' or '.join(map(number, sizes))} GB"
    return workload.title
