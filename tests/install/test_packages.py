"""The Debian package and the tarball. The package is installed in overlays, so the machine stays as it was."""

import os
import re
import subprocess

import pytest

from container import CURL, PATIENCE, ROOT, attempt, run, wait_until

OVERLAYS = """
mount -t tmpfs none "$1"
for folder in etc usr var; do
    mkdir "$1/$folder" "$1/$folder.work"
    mount -t overlay -o "lowerdir=/$folder,upperdir=$1/$folder,workdir=$1/$folder.work" none "/$folder"
done
# Hides the machine's systemd.
mount -t tmpfs none /run
ip link set lo up
echo ready
read -r _
"""


class Machine:
    def __init__(self, holder):
        self._enter = ["nsenter", f"--target={holder.pid}", "--mount", "--net", "env", "-i", "PATH=/usr/bin:/usr/sbin"]

    def run(self, *command):
        return run(*self._enter, *command)

    def serve_and_use(self, user, command):
        """Runs the broker, takes the first of two messages, and fetches the console."""
        become = ["setpriv", "--reuid", user, "--regid", self.run("id", "-g", user).strip(), "--clear-groups"]
        broker = subprocess.Popen([*self._enter, *become, *command])
        try:
            wait_until("the broker", lambda: attempt(*self._enter, *CURL, "http://127.0.0.1:8161/readyz"))
            for body in ("one", "two"):
                self.run(*become, command[0], "send", "orders", body)
            assert self.run(*become, command[0], "receive", "orders", "--count", "1") == "one\n"
            assert "<html" in self.run(*CURL, "http://127.0.0.1:8161/")
            broker.terminate()
            assert broker.wait(PATIENCE) == 0
        finally:
            broker.kill()


@pytest.fixture
def machine(tmp_path):
    command = ["unshare", "--mount", "--net", "sh", "-ec", OVERLAYS, "sh", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "ready\n"
        yield Machine(holder)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The paths of the tarball and the package."""
    quickly = os.environ | {"DPKG_DEB_COMPRESSOR_TYPE": "none", "GZIP": "-1"}
    paths = run(ROOT / "packaging/build", tmp_path_factory.mktemp("dist"), env=quickly).splitlines()
    yield paths
    for path in paths:
        os.remove(path)


def test_the_package_runs_as_its_own_user_and_a_purge_keeps_the_messages(built, machine):
    machine.run("dpkg", "--no-triggers", "--install", built[1])
    unit = machine.run("cat", "/etc/systemd/system/multi-user.target.wants/spillway.service")
    keys = dict(re.findall(r"^(\w+)=(.*)", unit, re.MULTILINE))
    machine.serve_and_use(keys["User"], keys["ExecStart"].split())

    machine.run("cp", "/usr/bin/spillway", "/run/")
    machine.run("dpkg", "--no-triggers", "--purge", "spillway")
    assert machine.run("find", "/etc", "-name", "spillway*") == ""
    assert "intact, with 1 messages" in machine.run("/run/spillway", "data", "verify", "--data-dir=/var/lib/spillway")


def test_the_tarball_runs_where_it_is_unpacked_without_root(built, machine):
    machine.run("install", "-d", "-o", "nobody", "/run/home")
    machine.run("tar", "--extract", "--file", built[0], "--directory=/run/home", "--strip-components=1")
    flags = ["--config=/run/home/etc/spillway.toml", "--data-dir=/run/home/data"]
    machine.serve_and_use("nobody", ["/run/home/bin/spillway", "serve", *flags])
