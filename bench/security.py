#!/usr/bin/env python3
"""Measures the cost of permissions, TLS and logins: `bench/security.py [NAME...]`. Needs openssl.

ROUNDS (5) and CLIENTS (1000) in the environment make it shorter.
"""

import asyncio
import os
import resource
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from harness import BINARY, THROUGHPUT, Broker, Json, broker, rate_of, report_of, run_named, start_perf, wait_until

ROUNDS = int(os.environ.get("ROUNDS", "5"))
CLIENTS = int(os.environ.get("CLIENTS", "1000"))
PASSWORD = "secret"
QUEUE = "open.perf"
LOAD = f"--destination /queue/{QUEUE} --warmup 300ms --duration 1s {THROUGHPUT}"
BYSTANDER = f"--destination /queue/{QUEUE} --producers 1 --consumers 1 --rate 1000"


def with_users(count: int) -> str:
    """They share a hash to save making so many, but the broker verifies it for each of them."""
    hashed = subprocess.check_output([BINARY, "user", "hash"], input=PASSWORD, text=True).strip()
    names = ["ann", *(f"user{number}" for number in range(count))]
    users = [f'users.{name} = {{ password-hash = "{hashed}", roles = ["app"] }}\n' for name in names]
    forms = ("team{}.#", "open.team{}", "*.team{}.#")
    matches = ["open.#", *(form.format(number) for form in forms for number in range(33))]
    grants = '{ send = ["app"], consume = ["app"], create = ["app"] }'
    return "".join(users + [f'security-settings."{match}" = {grants}\n' for match in matches])


def url_of(running: Broker, protocol: str, scheme: str) -> str:
    """A broker without users takes any login."""
    return f"{scheme}://ann:{PASSWORD}@127.0.0.1:{running.ports[protocol]}"


def throughput() -> None:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).parent.parent / "tests/clients/secure"
        tls = subprocess.check_output([script, folder], env={**os.environ, "SPILLWAY_BIN": BINARY}, text=True)
        users = with_users(0)
        with broker() as plain, broker(users) as checked, broker(f"{tls.splitlines()[0]}\n{users}") as encrypted:
            for protocol in ("STOMP", "AMQP"):
                scheme = protocol.lower()
                urls = [url_of(plain, protocol, scheme), url_of(checked, protocol, scheme)]
                urls.append(url_of(encrypted, protocol, f"{scheme}s"))
                load = f"{LOAD} --ca-file {folder}/ca.pem"
                rates: dict[str, list[int]] = {url: [] for url in urls}
                for turn in range(ROUNDS):
                    # Each takes its turn at going first, so that none always inherits another's disk work.
                    for url in urls[turn % 3 :] + urls[: turn % 3]:
                        rates[url].append(rate_of(report_of(start_perf(url, load))))
                base = median(rates[urls[0]])
                for name, own in zip(("plain", "permissions", "permissions and TLS"), rates.values(), strict=True):
                    print(f"{scheme}, {name}: {median(own):.0f}/s, {median(own) / base:.0%} ({min(own)} to {max(own)})")


async def log_in_at_once(port: int, names: list[str]) -> float:
    """Returns the seconds until the last was in."""

    async def log_in(name: str) -> asyncio.StreamWriter:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"CONNECT\naccept-version:1.2\nlogin:{name}\npasscode:{PASSWORD}\n\n\0".encode())
        answer = await reader.readuntil(b"\0")
        if not answer.startswith(b"CONNECTED"):
            raise RuntimeError(f"{name} was refused: {answer!r}")
        return writer

    began = time.monotonic()
    writers = await asyncio.wait_for(asyncio.gather(*map(log_in, names)), 60)
    seconds = time.monotonic() - began
    for writer in writers:
        writer.close()
    return seconds


def p99_of(report: Json) -> str:
    return f"p99 {report['delivered']['latency_us']['p99'] / 1000:.1f} ms over {report['delivered']['messages']}"


def crowd(config: str, names: list[str]) -> str:
    """A new process, as after a restart, remembers no password."""
    with broker(config) as running:
        bystander = start_perf(url_of(running, "STOMP", "stomp"), f"{BYSTANDER} --duration 90s")
        try:
            wait_until(lambda: is_loading(bystander))
            seconds = asyncio.run(log_in_at_once(running.ports["STOMP"], names))
        finally:
            bystander.send_signal(signal.SIGINT)
        return f"all in after {seconds:.2f} s; another client's {p99_of(report_of(bystander))} messages"


def is_loading(perf: subprocess.Popen[bytes]) -> bool:
    """`perf` begins to catch Ctrl-C once its clients have logged in."""
    caught = Path(f"/proc/{perf.pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return bool(int(caught, 16) >> (signal.SIGINT - 1) & 1)


def logins() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    config = with_users(CLIENTS)
    with broker(config) as running:
        alone = report_of(start_perf(url_of(running, "STOMP", "stomp"), f"{BYSTANDER} --duration 2s"))
    print(f"no logins: {p99_of(alone)} messages")
    print(f"{CLIENTS} clients of one user: {crowd(config, ['user0'] * CLIENTS)}")
    print(f"{CLIENTS} users: {crowd(config, [f'user{number}' for number in range(CLIENTS)])}")


if __name__ == "__main__":
    run_named({"throughput": throughput, "logins": logins})
