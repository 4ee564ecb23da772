"""Fetches the peers and builds our own programs."""

import os
import shutil
from functools import cache
from pathlib import Path

from harness import BINARY

from .processes import run

BENCH = Path(__file__).resolve().parent.parent
ROOT = BENCH.parent
INSTALL = Path(os.environ.get("PEERS_INSTALL") or Path.home() / ".cache/spillway-peers").resolve()
# Children run in folders of their own, so a relative path would not do.
SPILLWAY = Path(shutil.which(BINARY) or BINARY).resolve()
LOAD = Path(os.environ.get("SPILLWAY_LOAD_BIN") or ROOT / "target/release/spillway-load").resolve()


@cache
def build() -> None:
    """Builds what the environment does not name."""
    wanted = [name for name in ("SPILLWAY_BIN", "SPILLWAY_LOAD_BIN") if not os.environ.get(name)]
    if wanted:
        print("building", flush=True)
        run("cargo", "build", "--release", "--locked", "--workspace", cwd=ROOT)


def maven(name: str, *artifacts: str) -> str:
    """Installs GROUP:ARTIFACT:VERSION jars with their dependencies, and returns their class path."""
    folder = INSTALL / name
    if not (folder / "lib").exists():
        print(f"installing {name}", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        entry = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
        dependencies = "".join(entry.format(*artifact.split(":")) for artifact in artifacts)
        (folder / "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>peer</groupId><artifactId>peer</artifactId>"
            f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
        )
        # The rename keeps an interrupted download from passing for a whole one.
        run("mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=partial", cwd=folder)
        (folder / "partial").rename(folder / "lib")
    return f"{folder}/lib/*"


def compile_java(main: str, jars: str, folder: Path) -> str:
    """Returns the class path that runs one of the programs in bench/java."""
    sources = BENCH / "java"
    run("javac", "-proc:none", "-cp", jars, "-sourcepath", sources, "-d", folder, sources / f"{main}.java")
    return f"{folder}:{jars}"
