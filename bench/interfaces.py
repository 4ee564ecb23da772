#!/usr/bin/env python3
"""Times each feature through each interface, at a usual size and at ten times that: `bench/interfaces.py [NAME...]`.

Needs openssl.
"""

import sys
import tempfile
from pathlib import Path

from timing.messaging import features, shell, text, transports, varied
from timing.operating import data, messages, queues
from timing.trial import Figure, Trial
from transports import tls_config

GROUPS = {group.__name__: group for group in (transports, text, features, varied, shell, messages, data, queues)}
LEGEND = """
An item is a message with 700 B and 5 headers, of which there are 20,000; or a queue, of which there are 300.
The last three columns give the rate, and the CPU time for one item as a multiple of that at the usual size.
Growth is faster than the input where that is above 1 in the first of them, or above 10 in the others.
"""


def rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):,g}" if 0 < number < 1e5 else f"{round(number, -3):,.0f}" if number else ""


def beside(usual: Figure, larger: Figure | None) -> str:
    if larger is None:
        return ""
    ratio = (larger.broker_cpu + larger.command_cpu) / (usual.broker_cpu + usual.command_cpu)
    return f"{rounded(larger.rate)}, ×{ratio:.1f}"


def main() -> None:
    print("| Job | Through | Items/s | Broker µs | Command µs | 10× the items | 10× the body | 10× the headers |")
    print("| --- | --- |" + " ---: |" * 6)
    with tempfile.TemporaryDirectory() as folder:
        keys = Path(folder)
        tls = tls_config(keys)
        for name in sys.argv[1:] or GROUPS:
            usual, more = Trial(keys, tls), Trial(keys, tls, messages=200_000, queues=3000)
            larger = [more, Trial(keys, tls, size=7000), Trial(keys, tls, header_count=50)]
            for trial in (usual, more) if name == "queues" else (usual, *larger):
                GROUPS[name](trial)
            for row, figure in usual.figures.items():
                own = map(rounded, (figure.rate, figure.broker_cpu, figure.command_cpu))
                others = (beside(figure, trial.figures.get(row)) for trial in larger)
                print(f"| {' | '.join([*row, *own, *others])} |", flush=True)
    print(LEGEND, end="")


if __name__ == "__main__":
    main()
