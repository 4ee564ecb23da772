"""Spillway in each of its settings, and the bare relay."""

import json
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from typing import ClassVar

from harness import SMALL_CACHE, is_whole

from ..install import BENCH, LOAD, SPILLWAY, build
from ..processes import Failure, run
from ..workloads import Shape
from .base import HOST, Broker, insist, request

COMPACT_EVERY_SECONDS = 1


class Spillway(Broker):
    title = "Spillway"
    listeners: ClassVar[tuple[str, ...]] = ("stomp", "amqp", "admin")
    offset = 50
    settings = ""

    @classmethod
    def install(cls) -> str:
        build()
        return run(SPILLWAY, "--version").split()[-1]

    def environment(self) -> dict[str, str]:
        return {}

    def settings_of(self, node: int) -> str:
        return self.settings

    def launch(self) -> None:
        for node, ports in enumerate(self.node_ports):
            config = self.folder / f"{node}.toml"
            config.write_text(self.settings_of(node))
            listeners = [f"--{name}={HOST}:{ports[name]}" for name in Spillway.listeners]
            files = [f"--config={config}", f"--data-dir={self.data}/{node}"]
            self.spawn([SPILLWAY, "serve", *files, *listeners], self.environment())

    def is_ready(self) -> bool:
        return all(" ready\n" in node.output() for node in self.nodes)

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


class SpillwayCluster(Spillway):
    layout = "three nodes"
    size = 3
    listeners = (*Spillway.listeners, "peer")
    offset = 66
    #: The clients' node, counted from the leader.
    entrance = 0

    def settings_of(self, node: int) -> str:
        peers = (f'nodes.n{other}.peer = "{HOST}:{ports["peer"]}"\n' for other, ports in enumerate(self.node_ports))
        return f'[cluster]\nnode = "n{node}"\nsecret-file = "secret"\n{"".join(peers)}'

    def launch(self) -> None:
        (self.folder / "secret").write_text(secrets.token_hex())
        super().launch()

    def choose_node(self) -> None:
        status = json.loads(request("GET", self.ports["admin"], "/api/v1/cluster"))
        if not is_whole(status):
            raise Failure(f"the cluster lacks a replica: {status}")
        self.ports = self.node_ports[(int(status["leader"].removeprefix("n")) + self.entrance) % self.size]

    @contextmanager
    def destination(self, name: str, shape: Shape) -> Iterator[str]:
        insist(self.choose_node)
        with super().destination(name, shape) as address:
            yield address


class SpillwayFollower(SpillwayCluster):
    layout = "three nodes, through a follower"
    offset = 78
    entrance = 1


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
