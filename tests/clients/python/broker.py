"""A broker process on free ports, and its admin API."""

import json
import os
import re
import signal
import subprocess
import time
import urllib.parse
import urllib.request

# Only a failing test waits this long, so it can be generous to a busy machine.
PATIENCE = 30


def wait_until(what, condition, pause=lambda: time.sleep(0.01)):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        pause()
    return value


class Broker:
    def __init__(self, folder, config):
        self._config = folder / "spillway.toml"
        self._config.write_text(config)
        self._log = folder / "log"
        self._process = None
        # No proxy from the environment: the broker is on loopback.
        self._http = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def start(self):
        command = [os.environ["SPILLWAY_BIN"], "serve", "--config", self._config]
        for listener in ("--stomp", "--amqp", "--admin"):
            command += [listener, "127.0.0.1:0"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SPILLWAY_")}
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, stderr=log, env=environment)
        wait_until("the broker to be ready", self._is_ready)
        self.stomp_port = int(re.search(r"STOMP listening on \S+:(\d+)", self.log())[1])
        self.amqp_port = int(re.search(r"AMQP listening on \S+:(\d+)", self.log())[1])
        self.admin = re.search(r"admin API listening on (\S+)", self.log())[1]

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def reload(self, config):
        self._config.write_text(config)
        self._process.send_signal(signal.SIGHUP)

    def log(self):
        return self._log.read_text()

    def queue(self, name):
        return self._api("GET", "queues", name)

    def address(self, name):
        return self._api("GET", "addresses", name)

    def set(self, match, settings):
        self._api("PATCH", "address-settings", match, settings)

    def fetch(self, path):
        with self._http.open(f"http://{self.admin}{path}", timeout=PATIENCE) as response:
            return response.read().decode()

    def _is_ready(self):
        assert self._process.poll() is None, f"the broker did not start:\n{self.log()}"
        return re.search(r"\bready\b", self.log())

    def _api(self, method, collection, name, body=None):
        url = f"http://{self.admin}/api/v1/{collection}/{urllib.parse.quote(name, safe='')}"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
        with self._http.open(request, timeout=PATIENCE) as response:
            return json.load(response)
