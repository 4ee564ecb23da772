"""The soak's traffic. Each scene is played over and over, beside all the others, on addresses of its own."""

import os
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from urllib.parse import quote

from harness import BINARY, start_perf, wait_until

from .stage import NOISE, PASSWORD, Client, Stage, expect, new_name

BACKLOG = 20_000
# Declared, so that no sweep takes their counters.
TOPICS = ("prices", "killed.topic")
PAIR = "--producers 1 --consumers 1"

# Whatever is bounded has a bound that the warm-up reaches. Unused addresses are swept at each tenth of their limit.
CONFIG = """
global-max-size = "16MiB"
journal = { file-size = "4MiB", compact-min-files = 4 }
limits = { producer-expiry = "30s", addresses = 200 }
security-settings."#" = { send = ["app"], consume = ["app"], browse = ["app"], create = ["app"], delete = ["app"] }
queues.latest.last-value-key = "symbol"
queues.ring.ring-size = 25
diverts.copy = { address = "diverted", forwarding-address = "copies" }
diverts.take = { address = "diverted", forwarding-address = "taken", filter = "big = 'yes'", exclusive = true }

[address-settings]
paged = { max-size-bytes = "1MiB", page-size-bytes = "1MiB" }
blocking = { address-full-policy = "BLOCK", max-size-messages = 50 }
dropping = { address-full-policy = "DROP", max-size-messages = 50 }
failing = { address-full-policy = "FAIL", max-size-messages = 50 }
expiring = { expiry-delay = 200, expiry-address = "expired" }
poison = { max-delivery-attempts = 3, redelivery-delay = 50 }
once.id-cache-size = 500
retained = { retention-time = "5m", retention-bytes = "1MiB" }
"tabs.#".auto-delete-queues = true
"""

Scene = Callable[[Stage, Client], None]
SCENES: dict[Scene, float] = {}


def every(seconds: float) -> Callable[[Scene], Scene]:
    def register(scene: Scene) -> Scene:
        SCENES[scene] = seconds
        return scene

    return register


def plain(number: int) -> list[str]:
    return [""] * number


@every(2)
def streams(stage: Stage, _: Client) -> None:
    kind = random.choice(["", "--non-persistent", "--idempotent", "--transaction 20", "--ack client", "--ack auto"])
    stage.perf("/queue/stream", f"--producers 2 --consumers 2 --count 2000 {kind}")
    stage.passed("stream", 2000)


@every(3)
def paging(stage: Stage, _: Client) -> None:
    """A standing backlog, mostly on disk, which turns over."""
    number = 2000 if "queues/paged" in stage.ledger else BACKLOG + 2000
    stage.perf("/queue/paged", f"--producers 1 --consumers 0 --count {number}")
    stage.perf("/queue/paged", "--producers 0 --consumers 1 --count 2000")
    stage.note("queues/paged", added=number, acknowledged=2000)


@every(3)
def blocking(stage: Stage, _: Client) -> None:
    stage.perf("/queue/blocking", f"{PAIR} --count 400 --prefetch 20")
    stage.passed("blocking", 400)


@every(2)
def dropping(stage: Stage, client: Client) -> None:
    client.send("dropping", plain(80))
    client.consume("dropping", 50)
    stage.passed("dropping", 50)
    stage.note("addresses/dropping", routed=50, dropped=30)


@every(2)
def failing(stage: Stage, client: Client) -> None:
    client.send("failing", plain(50))
    with stage.connect() as refused:
        try:
            refused.send("failing", plain(1))
        except RuntimeError:
            stage.note("addresses/failing", rejected=1)
    client.consume("failing", 50)
    stage.passed("failing", 50)
    stage.note("addresses/failing", routed=50)


@every(2)
def topics(stage: Stage, client: Client) -> None:
    lasting, passing = "durable-subscription-name:audit\n", f"durable-subscription-name:{new_name()}\n"
    with stage.connect("client-id:app\n") as owner:
        owner.unsubscribe(owner.subscribe("/topic/news.eu", lasting))
        owner.unsubscribe(owner.subscribe("/topic/news.eu", passing))
        sharing = f"shared-subscription-name:{new_name()}\n"
        names = [client.subscribe("/topic/news.eu", sharing) for _ in range(2)]
        names += [client.subscribe(f"/topic/{match}") for match in ("news.*", "news.#", f"{new_name()}.#")]
        client.send("/topic/news.eu", plain(30))
        client.settle(client.take(90))
        for name in names:
            client.unsubscribe(name)
        owner.consume("/topic/news.eu", 30, lasting)
        name = owner.subscribe("/topic/news.eu", passing)
        owner.take(30)
        owner.unsubscribe(name, passing)
    stage.passed("app.audit", 30)
    stage.note("addresses/news.eu", routed=30, deleted=30)


@every(4)
def fan_out(stage: Stage, client: Client) -> None:
    client.send("/topic/prices", plain(10))
    stage.perf("/topic/prices", f"--producers 1 --consumers 4 --count 300 {random.choice(['', '--durable'])}")
    stage.note("addresses/prices", routed=300, unrouted=10)


@every(2)
def selectors_and_priorities(stage: Stage, client: Client) -> None:
    client.send("chosen", [f"n:{n}\npriority:{n % 10}\n" for n in range(60)])
    for selector in (f"n < 30 AND JMSType IS NULL OR tag = '{new_name()}'", "n >= 30"):
        priorities = [message["priority"] for message in client.consume("chosen", 30, f"selector:{selector}\n")]
        expect(priorities, sorted(priorities, reverse=True))
    stage.passed("chosen", 60)


@every(2)
def groups(stage: Stage, client: Client) -> None:
    names = [client.subscribe("grouped") for _ in range(3)]
    client.send("grouped", [f"JMSXGroupID:{new_name()}\n" for _ in range(10)] * 5)
    messages = client.settle(client.take(50))
    expect(len({(message["JMSXGroupID"], message["subscription"]) for message in messages}), 10)
    for name in names:
        client.unsubscribe(name)
    stage.passed("grouped", 50)


@every(2)
def schedules_and_expiry(stage: Stage, client: Client) -> None:
    client.send("expiring", plain(30))
    client.send("scheduled", [f"AMQ_SCHEDULED_DELAY:{n % 3 * 200}\n" for n in range(30)])
    # Their timers would outlast the run.
    client.send("scheduled", [f"expires:{int(time.time() + 86_400) * 1000}\n"] * 10)
    client.consume("scheduled", 40)
    client.consume("expired", 30)
    stage.passed("scheduled", 40)
    stage.passed("expired", 30)
    stage.note("queues/expiring", added=30, expired=30)


@every(3)
def dead_letters(stage: Stage, client: Client) -> None:
    client.send("poison", plain(20))
    name = client.subscribe("poison")
    for _ in range(3):
        client.settle(client.take(20), "NACK")
    client.unsubscribe(name)
    name = client.subscribe("DLQ.poison")
    client.take(20)
    client.unsubscribe(name)
    expect(stage.near.api("queues/DLQ.poison/retry", {})["count"], 20)
    client.consume("poison", 20)
    stage.note("queues/poison", added=40, acknowledged=20, dead_lettered=20)
    stage.note("queues/DLQ.poison", added=20, moved=20)


@every(2)
def last_values_and_rings(stage: Stage, client: Client) -> None:
    client.send("latest", [f"symbol:{new_name()}\n" for _ in range(10)] * 5)
    client.send("ring", plain(60))
    wait_until(lambda: stage.near.api("queues/ring")["message_count"] == 25)
    client.consume("latest", 10)
    client.consume("ring", 25)
    stage.note("queues/latest", added=50, acknowledged=10, replaced=40)
    stage.note("queues/ring", added=60, acknowledged=25, displaced=35)


@every(0.5)
def passing_names(stage: Stage, client: Client) -> None:
    tab = f"/queue/tabs.{new_name()}"
    client.send(tab, plain(5))
    client.consume(tab, 5)
    with stage.connect() as asker:
        replies = f"/temp-queue/{new_name()}"
        asker.subscribe(replies)
        asker.send("service", [f"reply-to:{replies}\n"])
        client.send(client.consume("service", 1)[0]["reply-to"], plain(3))
        asker.settle(asker.take(3)[:1])
    stage.abandoned += 2
    stage.passed("service", 1)


@every(2)
def transactions(stage: Stage, client: Client) -> None:
    size = random.choice([500] * 7 + [60_000])
    client.send("orders", plain(20))
    name = client.subscribe("orders")
    orders = client.take(20)
    for ending in ("ABORT", "COMMIT"):
        within = f"transaction:{new_name()}\n"
        client.request(f"BEGIN\n{within}")
        client.settle(orders, headers=within)
        client.send("shipped", [within] * 20, size)
        client.request(f"{ending}\n{within}")
    client.unsubscribe(name)
    client.consume("shipped", 20)
    stage.passed("orders", 20)
    stage.passed("shipped", 20)


@every(2)
def resends(stage: Stage, client: Client) -> None:
    producer = new_name()
    numbered = [f"producer-id:{producer}\nproducer-sequence:{n}\n" for n in range(20)]
    client.send("once", (numbered + [f"_AMQ_DUPL_ID:{new_name()}\n" for _ in range(20)]) * 2)
    client.consume("once", 40)
    stage.passed("once", 40)
    stage.note("addresses/once", routed=40, duplicate=40)


@every(5)
def large_bodies(stage: Stage, client: Client) -> None:
    client.send("large", plain(1), random.randrange(300_000, len(NOISE)))
    client.consume("large", 1)
    stage.perf("/queue/large", f"{PAIR} --count 2 --size 1MiB")
    stage.passed("large", 3)


@every(3)
def replay(stage: Stage, client: Client) -> None:
    client.send("/queue/retained", plain(30), 4000)
    first = client.consume("/queue/retained", 30)[0]["offset"]
    client.consume("/queue/retained", 30, f"from-offset:{first}\n")
    expect(stage.near.api("queues/retained/rewind", {"from_offset": int(first)})["count"], 30)
    client.consume("/queue/retained", 30)
    stage.passed("retained", 60)


@every(2)
def diverts(stage: Stage, client: Client) -> None:
    client.send("/queue/diverted", ["big:yes\n", "big:no\n"] * 15)
    for queue in ("diverted", "copies", "taken"):
        client.consume(f"/queue/{queue}", 15)
        stage.passed(queue, 15)


@every(2)
def bridge(stage: Stage, client: Client) -> None:
    """Now and then the target cuts the bridge off, which must not repeat or lose a message."""
    client.send("outbox", plain(100))
    if random.random() < 0.2:
        for connection in stage.far.api("connections")["items"]:
            if connection["protocol"].upper() == "AMQP":
                stage.far.api(f"connections/{connection['id']}", method="DELETE")
    with closing(Client(stage.far)) as remote:
        remote.consume("inbox", 100)
    stage.passed("outbox", 100)


@every(2)
def vanishing(stage: Stage, client: Client) -> None:
    """Goes while it holds messages, has a transaction open, and is in the middle of a large body."""
    client.send("held", plain(20))
    with stage.connect(f"transactional-id:{new_name()}\n") as doomed:
        doomed.subscribe("held")
        doomed.request("BEGIN\ntransaction:t\n")
        doomed.settle(doomed.take(20), headers="transaction:t\n")
        doomed.send("held", ["transaction:t\n"] * 5, random.choice([500] * 7 + [250_000]))
        doomed.socket.sendall(b"SEND\ndestination:held\ncontent-length:900000\n\n" + NOISE[: random.randrange(600_000)])
    client.consume("held", 20)
    stage.passed("held", 20)


@every(3)
def killed(stage: Stage, _: Client) -> None:
    """What these clients did is not certain, so only the broker's own counts are checked."""
    kind = random.choice(["--rate 300", "--rate 300 --transaction 50", "--rate 5 --size 600KiB"])
    destination = random.choice(["/queue/killed", "/topic/killed.topic"])
    perf = start_perf(stage.any_url(), stage.perf_flags(destination, f"--producers 2 --consumers 2 {kind}"))
    time.sleep(random.random())
    perf.kill()
    perf.communicate()


@every(3)
def operator(stage: Stage, client: Client) -> None:
    api, match = stage.near.api, f"address-settings/{new_name()}.%23"
    client.send("desk", [f"n:{n}\n" for n in range(39)])
    api("addresses/desk/messages", {"body": "by hand", "headers": {"n": "39"}})
    expect(len(api(f"queues/desk/messages?selector={quote('n < 10')}")["items"]), 10)
    expect(api("queues/desk/move", {"target": "tray", "selector": "n < 10"})["count"], 10)
    expect([api(f"queues/{queue}/purge", {})["count"] for queue in ("desk", "tray")], [30, 10])
    stage.note("queues/desk", added=40, moved=10, purged=30)
    stage.note("queues/tray", added=10, purged=10)
    api(match, {"max-size-messages": 5}, "PUT")
    api(match, method="DELETE")
    for page in ("alarms", "addresses", "queues", "connections", "consumers", "transactions", "bridges"):
        api(page)
    stage.near.fetch("/metrics")


@every(30)
def backup(stage: Stage, _: Client) -> None:
    """The command verifies its copy."""
    copy, url = stage.keys / "backup", f"https://127.0.0.1:{stage.near.ports['API']}"
    command = [BINARY, "backup", str(copy), "--url", url, "--user", "ann", "--ca-file", f"{stage.keys}/ca.pem"]
    subprocess.run(command, env={**os.environ, "SPILLWAY_PASSWORD": PASSWORD}, check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(copy)


@every(10)
def reload(stage: Stage, _: Client) -> None:
    file, draft, name = stage.near.folder / "spillway.toml", stage.near.folder / "draft", new_name()
    draft.write_text(f'{file.read_text().partition("# passing")[0]}# passing\n"{name}.#".max-size-messages = 7\n')
    draft.replace(file)
    stage.near.process.send_signal(signal.SIGHUP)
    wait_until(lambda: stage.near.api(f"addresses/{name}.x/settings")["max-size-messages"]["value"] == 7)
