#!/usr/bin/env python3
"""Measures Spillway beside Artemis, RabbitMQ, Kafka and NATS JetStream, on loopback. See bench/README.md."""

import argparse
import resource
import shutil
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from comparison.chart import svg
from comparison.install import ROOT
from comparison.machine import describe_machine
from comparison.processes import Failure
from comparison.results import Plan, Results
from comparison.rounds import Cell, Rounds
from comparison.table import markdown
from comparison.workloads import CLUSTER, COMPARISON, GROUPS, LIMITS, WORKLOADS

FULL = Plan(rounds=3, warmup=0.5, seconds=1.5, jvm_warmup=20, backlog_bytes=2 * 10**9)
QUICK = Plan(rounds=1, warmup=0.25, seconds=1, jvm_warmup=6, backlog_bytes=200 * 10**6)
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def parse_arguments() -> argparse.Namespace:
    listed = [*(workload.name for workload in COMPARISON), *GROUPS]
    workloads = [*(workload.name for workload in WORKLOADS), *GROUPS]
    products = sorted({entrant.product for workload in WORKLOADS for entrant in workload.entrants})
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="one short round, with a small backlog")
    add("--only", nargs="+", choices=workloads, metavar="WORKLOAD", help=", ".join(listed))
    add("--brokers", nargs="+", choices=products, default=products, metavar="NAME", help=", ".join(products))
    add("--rounds", type=int, help="how often each cell is measured")
    add("--seconds", type=float, help="the length of a measurement")
    add("--jvm-warmup", type=float, metavar="SECONDS", help="how long a JVM works before it is measured")
    add("--out", type=Path, metavar="FOLDER", help="for the results; default target/bench/full or target/bench/quick")
    add("--data", type=Path, metavar="FOLDER", help="on the disk to measure; default the results' folder")
    add("--render", action="store_true", help="only write the table and the chart from the saved results")
    return parser.parse_args()


def chosen_cells(only: list[str] | None, products: list[str]) -> list[Cell]:
    names = {workload.name for workload in COMPARISON} if only is None else set(only)
    names |= {workload.name for group in names & GROUPS.keys() for workload in GROUPS[group]}
    if any(workload.targets for workload in WORKLOADS if workload.name in names and workload not in CLUSTER):
        names.add(LIMITS.name)
    workloads = (workload for workload in WORKLOADS if workload.name in names)
    return [
        (workload, entrant) for workload in workloads for entrant in workload.entrants if entrant.product in products
    ]


def ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def stop(*_: object) -> None:
    """A second signal must not cut the cleaning up short."""
    ignore_stop_signals()
    raise KeyboardInterrupt


def measure(cells: list[Cell], plan: Plan, data: Path, results: Results) -> bool:
    """Returns whether every measurement was taken."""
    if not cells:
        sys.exit("none of these brokers runs these workloads")
    if describe_machine(data)["File system"] == "tmpfs":
        sys.exit(f"{data} is in memory, where a sync costs nothing; choose a folder on a disk with --data")
    # The brokers inherit this, and need it for thousands of connections.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    rounds = Rounds(Path(tempfile.mkdtemp(prefix="data-", dir=data)).resolve(), plan, results)
    try:
        rounds.run(cells)
        return not rounds.failures
    except KeyboardInterrupt:
        print("stopped", file=sys.stderr)
    except (Failure, OSError) as error:
        print(error, file=sys.stderr)
    finally:
        ignore_stop_signals()
        rounds.close()
        shutil.rmtree(rounds.folder)
    return False


def main() -> int:
    args = parse_arguments()
    out = args.out or ROOT / "target/bench" / ("quick" if args.quick else "full")
    results, is_complete = Results(out / "results.json"), True
    if not args.render:
        changes = {
            name: value for name in ("rounds", "seconds", "jvm_warmup") if (value := vars(args)[name]) is not None
        }
        plan, data = replace(QUICK if args.quick else FULL, **changes), args.data or out
        for folder in (out, data):
            folder.mkdir(parents=True, exist_ok=True)
        is_complete = measure(chosen_cells(args.only, args.brokers), plan, data, results)
    if not results.samples:
        sys.exit(f"{out} holds no results")
    (out / "results.md").write_text(markdown(results))
    (out / "chart.svg").write_text(svg(results))
    print(f"results.md, chart.svg and results.json are in {out}")
    return 0 if is_complete else 1


if __name__ == "__main__":
    sys.exit(main())
