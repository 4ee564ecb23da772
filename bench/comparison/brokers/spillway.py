"""Spillway in each of its settings, and the bare relay."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from harness import SMALL_CACHE

from ..install import BENCH, LOAD, SPILLWAY, build
from ..processes import run
from .base import HOST, Broker, request

COMPACT_EVERY_SECONDS = 1


class Spillway(Broker):
    title = "Spillway"
    listeners = ("stomp", "amqp", "admin")
    offset = 50
    settings = ""

    @classmethod
    def install(cls) -> str:
        build()
        return run(SPILLWAY, "--version").split()[-1]

    def environment(self) -> dict[str, str]:
        return {}

    def launch(self) -> None:
        config = self.folder / "spillway.toml"
        config.write_text(self.settings)
        listeners = [word for name, port in self.ports.items() for word in (f"--{name}", f"{HOST}:{port}")]
        self.spawn([SPILLWAY, "serve", "--config", config, *listeners], self.environment())

    def is_ready(self) -> bool:
        return " ready\n" in self.process.output()

    @contextmanager
    def compacting(self) -> Iterator[None]:
        """Forces compactions, since a short run at a low rate would bring none."""
        done = Event()

        def compact() -> None:
            while not done.wait(COMPACT_EVERY_SECONDS):
                request("POST", self.ports["admin"], "/api/v1/journal/compact")

        with ThreadPoolExecutor() as pool:
            task = pool.submit(compact)
            try:
                yield
            finally:
                done.set()
            task.result()


class PagingSpillway(Spillway):
    offset = 53
    settings = SMALL_CACHE


class FreshSpillway(Spillway):
    """Has no freed memory that could hide what a connection takes."""

    offset = 56
    warmth = 0
    is_reused = False


class SlowSpillway(Spillway):
    """A preloaded library can delay fdatasync, but not io_uring."""

    offset = 59
    settings = '[journal]\ntype = "sync"\n'

    def environment(self) -> dict[str, str]:
        library = self.folder / "slow_sync.so"
        run("cc", "-O2", "-shared", "-fPIC", "-o", library, BENCH / "slow_sync.c")
        return {"LD_PRELOAD": str(library)}


class Relay(Broker):
    title = "Bare relay"
    syncs = False
    listeners = ("relay",)
    offset = 65
    warmth = 0

    @classmethod
    def install(cls) -> str:
        build()
        return ""

    def launch(self) -> None:
        self.spawn([LOAD, "relay", f"{HOST}:{self.ports['relay']}"])
