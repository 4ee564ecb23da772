"""An operator's jobs: on many messages, on many queues, and on a stopped broker's files."""

import base64
import http.client
import json
import signal
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from harness import Broker, Json, broker, dial, wait_until

from .trial import Firehose, Trial, admin_of, command, fill, texts


def call_each(running: Broker, method: str, requests: list[tuple[str, Json]]) -> None:
    """One after the other, on one connection."""
    with closing(http.client.HTTPConnection("127.0.0.1", running.ports["API"])) as connection:
        for path, body in requests:
            connection.request(method, f"/api/v1/{path}", json.dumps(body).encode())
            response = connection.getresponse()
            answer = response.read()
            if response.status >= 300:
                raise RuntimeError(f"{path}: {answer!r}")


def read_all(running: Broker, path: str) -> None:
    """Finds `next` without parsing the items, which would take longer than making them."""
    after = ""
    while True:
        page = running.fetch(f"/api/v1/{path}?limit=1000{after}")
        following = json.loads(b"{" + page[page.rindex(b'"next":') :])["next"]
        if following is None:
            return
        after = f"&after={quote(following)}"


def messages(trial: Trial) -> None:
    with broker('address-settings.q.retention-time = "1h"') as running:
        few = trial.bodies()[: trial.messages // 100]
        posts: list[tuple[str, Json]] = [
            ("addresses/posted/messages", {"body": body.decode(), "headers": trial.headers}) for body in few
        ]
        with trial.timed("Send, awaiting each", "REST", running, len(few)):
            call_each(running, "POST", posts)
        with trial.timed("Send, awaiting each", "STOMP", running, len(few)):
            trial.scaled(len(few)).perf(running.url, "--producers 1 --consumers 0 --in-flight 1")
        fill(running, trial.sends())
        with trial.timed("Browse", "REST", running):
            read_all(running, "queues/q/messages")
        with trial.timed("Browse", "CLI", running):
            command(f"queue browse q --json --limit {trial.messages} {admin_of(running)}")
        with trial.timed("Move", "REST", running):
            running.api("queues/q/move", {"target": "r"})
        with trial.timed("Move", "CLI", running):
            command(f"queue move r s {admin_of(running)}")
        with trial.timed("Purge by selector", "REST", running):
            running.api("queues/s/purge", {"selector": trial.selector})
        with trial.timed("Rewind, and purge by selector", "CLI", running):
            command(f"queue rewind q first {admin_of(running)}")
            command(f"queue purge q --selector {trial.selector} {admin_of(running)}")


def queues(trial: Trial) -> None:
    count, names = trial.queues, [f"shop.{n}.orders" for n in range(trial.queues)]
    frames = trial.scaled(count * 10).sends(lambda n: f"destination:/queue/{names[n % count]}\n")
    with broker() as running, dial(running) as stream:
        with trial.timed("Create queues", "REST", running, count):
            call_each(running, "PUT", [(f"queues/{name}", {}) for name in names])
        with trial.timed("Set a match for each queue", "REST", running, count):
            call_each(running, "PUT", [(f"address-settings/shop.{n}.*", {"expiry-delay": "1h"}) for n in range(count)])
        client = Firehose(stream)
        with trial.timed("Subscribe to queues", "STOMP", running, count):
            heads = (f"SUBSCRIBE\nid:{name}\ndestination:/queue/{name}\nreceipt:r\n\n\0" for name in names)
            client.exchange("".join(heads).encode(), count=count)
        with trial.timed("Subscribe to wildcards", "STOMP", running, count):
            heads = (f"SUBSCRIBE\nid:{n}\ndestination:/queue/shop.{n}.#\nreceipt:r\n\n\0" for n in range(count))
            client.exchange("".join(heads).encode(), count=count)
        with trial.timed("10 messages through each of both", "STOMP", running, count):
            fill(running, frames)
            client.exchange(b"", b"MESSAGE\n", count * 20)
        with trial.timed("List queues", "REST", running, count * 2):
            read_all(running, "queues")
        with trial.timed("Metrics, by queue", "REST", running, count * 2):
            running.fetch("/metrics")
        for words in ("queue list", "address list", "connection consumers", "settings list", "top --interval 1ms"):
            with trial.timed(f"`{words}`", "CLI", running, count if "settings" in words else count * 2):
                command(f"{words} {admin_of(running)}")
        client.exchange(b"DISCONNECT\nreceipt:r\n\n\0")
        with trial.timed("Delete queues", "REST", running, count * 2):
            wildcards = [f"shop.{n}.%23" for n in range(count)]
            call_each(running, "DELETE", [(f"queues/{name}", {}) for name in names + wildcards])
        with trial.timed("Declare queues", "Reload", running, count):
            (running.folder / "spillway.toml").write_text("".join(f'[queues."{name}"]\n' for name in names))
            running.process.send_signal(signal.SIGHUP)
            wait_until(lambda: running.api("broker")["queue_count"] == count)
        fill(running, frames)
        copy_about(trial, running, ", by queue", count)


def copy_about(trial: Trial, running: Broker, suffix: str, items: int) -> None:
    folder = running.folder
    with trial.timed(f"`backup`{suffix}", "CLI", running, items):
        command(f"backup {folder}/copy {admin_of(running)}")
    running.stop()
    with trial.timed(f"`data verify`{suffix}", "CLI", None, items):
        command(f"data verify --data-dir {folder}/data")
    with trial.timed(f"`data export`{suffix}", "CLI", None, items):
        command(f"data export --data-dir {folder}/data", sink=folder / "export")
    with trial.timed(f"`data import`{suffix}", "CLI", None, items):
        command(f"data import --data-dir {folder}/imported", folder / "export")


def write_artemis_export(trial: Trial, file: Path) -> None:
    fields = "".join(f'<property name="{k}" value="{v}" type="simple-string"/>' for k, v in trial.headers.items())
    hundred = ""
    for text in texts(trial.size):
        units = text.decode().encode("utf-16-le")
        body = base64.urlsafe_b64encode(b"\1" + len(units).to_bytes(4) + units).decode()
        hundred += '<message id="9" priority="4" expiration="0" timestamp="1000" type="text">'
        hundred += f'<properties>{fields}</properties><queues><queue name="q"/></queues>'
        hundred += f"<body><![CDATA[{body}]]></body></message>\n"
    with file.open("w") as xml:
        xml.write('<activemq-journal><bindings><queue-binding address="q" filter-string="" name="q" ')
        xml.write('routing-type="ANYCAST"/></bindings><messages>\n')
        xml.writelines([hundred] * (trial.messages // 100))
        xml.write("</messages></activemq-journal>\n")


def data(trial: Trial) -> None:
    with broker() as running:
        fill(running, trial.sends())
        copy_about(trial, running, "", trial.messages)
        write_artemis_export(trial, running.folder / "export")
        with trial.timed("`data import` from Artemis", "CLI", None):
            command(f"data import --data-dir {running.folder}/migrated", running.folder / "export")
