"""Describes the hardware and the software that a run's figures depend on."""

import os
import platform
import re
from pathlib import Path

from .install import ROOT
from .processes import Failure, run


def describe_machine(data: Path) -> dict[str, str]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {
        "Processor": f"{len(os.sched_getaffinity(0))} cores, {models[0] if models else platform.machine()}",
        "Memory": f"{memory / 2**30:.0f} GiB",
        "System": f"{platform.system()} {platform.release().partition('-')[0]}",
        "File system": run("findmnt", "--noheadings", "--output", "FSTYPE", "--target", data).split()[-1],
    }


def checkout() -> str:
    try:
        return run("git", "describe", "--always", "--dirty", cwd=ROOT)
    except (Failure, OSError):
        return "unknown"


def java_version() -> str:
    return run("java", "--version").splitlines()[0]
