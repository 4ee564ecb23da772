"""Starts, watches and ends child processes."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

Command = Sequence[str | Path]


class Failure(Exception):
    """Spoils one measurement, and not the run."""


def run(*command: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Returns all that the command printed."""
    env = {**os.environ, **(env or {})}
    done = subprocess.run(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if done.returncode:
        raise Failure(f"{Path(command[0]).name} failed: {done.stdout[-2000:]}")
    return done.stdout.strip()


class Process:
    """Leads a group of its own, so that a signal reaches its children and nobody else's."""

    def __init__(self, command: Command, log: Path, env: Mapping[str, str] | None = None, piped: bool = False) -> None:
        self.log = log
        with log.open("w") as output:
            self.child = subprocess.Popen(
                command,
                cwd=log.parent,
                env={**os.environ, **(env or {})},
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else output,
                stderr=output,
                text=True,
                start_new_session=True,
            )
        self.proc = Path(f"/proc/{self.child.pid}")

    def is_alive(self) -> bool:
        return self.child.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def signal(self, number: signal.Signals) -> None:
        # Once the child has been waited for, its id may be another's.
        if self.child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.child.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.child.wait()

    def cpu_seconds(self) -> float:
        """Reads the clock that `clock_getcpuclockid` names, since /proc counts in steps of 10 ms."""
        return time.clock_gettime(~self.child.pid << 3 | 2)

    def wait_until_quiet(self, seconds: float) -> None:
        deadline, step = time.monotonic() + seconds, 0.05
        while self.is_alive() and time.monotonic() < deadline:
            before = self.cpu_seconds()
            time.sleep(step)
            if self.cpu_seconds() - before < step / 5:
                return

    def reset_peak(self) -> None:
        (self.proc / "clear_refs").write_text("5")

    def peak_bytes(self) -> int:
        return int(re.findall(r"VmHWM:\s+(\d+)", (self.proc / "status").read_text())[0]) * 1024
