"""Does what a container engine would with the Dockerfile's last stage, with namespaces and chroot."""

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ["SPILLWAY_BIN"]
# Only a failing test waits this long, so it can be generous to a busy machine.
PATIENCE = 30
CURL = ["curl", "--silent", "--fail", "--noproxy", "*", "--max-time", "20"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=4 * PATIENCE, check=False, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def attempt(*command):
    """`None` if it fails."""
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=PATIENCE, check=False)
    return done if done.returncode == 0 else None


def wait_until(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def last_stage():
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "").rsplit("\nFROM ", 1)[1]
    return dict(re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE))


IMAGE = last_stage()


class Network:
    """A network namespace, which nothing outside the test can reach."""

    _numbers = itertools.count()

    def __init__(self):
        self.name = f"spillway-install-{os.getpid()}-{next(self._numbers)}"
        self.enter = ["nsenter", f"--net=/run/netns/{self.name}"]
        run("ip", "netns", "add", self.name)
        self.ip("link set lo up")

    def ip(self, words):
        run("ip", "-netns", self.name, *words.split())

    def fetch(self, url):
        """The body, or `None` unless the answer is a success."""
        done = attempt(*self.enter, *CURL, url)
        return done and done.stdout

    def remove(self):
        run("ip", "netns", "delete", self.name)


class Container:
    """Its root is read-only, and has no /etc/passwd and no /tmp. As under Docker, io_uring is refused."""

    def __init__(self, folder, network, variables, user=IMAGE["USER"]):
        self.root, self.volume, self._log = folder / "root", folder / "volume", folder / "log"
        self.network, self._user, self._process = network, user, None
        self._variables = dict(pair.split("=", 1) for pair in shlex.split(IMAGE["ENV"])) | variables
        self._data = self.root / IMAGE["VOLUME"].lstrip("/")
        for path in (self._data, self.root / "proc", self.root / "usr/local/bin", self.volume):
            path.mkdir(parents=True)
        (self.root / "usr/local/bin/spillway").touch()
        for library in re.findall(r"/\S+", run("ldd", BINARY)):
            self.write(library, "")
            shutil.copy(library, self.root / library.lstrip("/"))
        # An engine gives a new volume the mode of the image's folder.
        run(*shlex.split(IMAGE["RUN"].replace(IMAGE["VOLUME"], str(self.volume))))
        (self.volume / "lost+found").mkdir(mode=0o700)

    def write(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def start(self, arguments=None, file_system=None):
        """`file_system` is mounted in place of the volume."""
        command = self._command(arguments or json.loads(IMAGE["CMD"]), file_system)
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)

    def spillway(self, words, **options):
        """As `docker exec` would."""
        return run(*self._command(words.split()), **options)

    def spillway_once_it_works(self, words):
        """For a cluster, whose leader may change at any time on a busy machine."""
        return wait_until(words, lambda: attempt(*self._command(words.split()))).stdout

    def wait_for_probe(self, url):
        def passes():
            assert self._process.poll() is None, "the broker has ended"
            return self.network.fetch(url) is not None

        wait_until(url, passes)

    def wait_for_exit(self):
        return self._process.wait(PATIENCE)

    def stop(self):
        self._process.terminate()
        assert self.wait_for_exit() == 0

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def log(self):
        return self._log.read_text() if self._process else ""

    def _command(self, arguments, file_system=None):
        volume = ["-t", file_system, "-o", "mode=1777", "none"] if file_system else ["--bind", self.volume]
        mounts = [
            ["-o", "bind,ro", self.root, self.root],
            ["-o", "bind,ro", BINARY, self.root / "usr/local/bin/spillway"],
            ["-t", "proc", "proc", self.root / "proc"],
            [*volume, self._data],
        ]
        script = "".join(f"mount {shlex.join(map(str, words))} && " for words in mounts) + 'exec "$@"'
        confine = [sys.executable, "-IS", Path(__file__).with_name("confine.py"), self.root, self._user]
        program = [*json.loads(IMAGE["ENTRYPOINT"]), *arguments]
        variables = json.dumps({"PATH": "/usr/local/bin"} | self._variables)
        return [*self.network.enter, "unshare", "--mount", "sh", "-c", script, "sh", *confine, variables, *program]
