"""Measures what the disk can do for one writer that syncs each write."""

import mmap
import os
import time
from collections.abc import Callable
from pathlib import Path

from .workloads import KIB, MIB

FILE_BYTES = 256 * MIB


def seconds_each(transfer: Callable[[int, list[mmap.mmap], int], int], file: int, size: int, seconds: float) -> float:
    """Goes through the file in order: once if `seconds` is 0, or else again and again for that long."""
    # A mapping is aligned, as O_DIRECT demands.
    with mmap.mmap(-1, size) as block:
        block.write(os.urandom(size))
        count, began = 0, time.perf_counter()
        while time.perf_counter() - began < seconds if seconds else count * size < FILE_BYTES:
            transfer(file, [block], count * size % FILE_BYTES)
            count += 1
        return (time.perf_counter() - began) / count


def measure_disk(folder: Path, seconds: float) -> dict[str, float]:
    path = folder / "disk"
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_DIRECT | os.O_DSYNC)
    try:
        return {
            "first_write": MIB / 1e6 / seconds_each(os.pwritev, file, MIB, 0),
            "overwrite": MIB / 1e6 / seconds_each(os.pwritev, file, MIB, seconds),
            "read": MIB / 1e6 / seconds_each(os.preadv, file, MIB, 0),
            "sync": 1e6 * seconds_each(os.pwritev, file, 4 * KIB, seconds),
        }
    finally:
        os.close(file)
        path.unlink()
