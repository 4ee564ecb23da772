"""Schemathesis sends what the OpenAPI document allows and what it does not, and checks the answers against it."""

import subprocess
import sys
from pathlib import Path

import pytest

from client import Client

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.fixture
def config():
    return "address-settings.q = { retention-time = '1h', max-size-bytes = 0 }\nqueues = { q = {}, other = {} }\n"


def fuzz(broker, folder, settings, excluded):
    (folder / "schemathesis.toml").write_text(settings)
    command = [Path(sys.executable).with_name("schemathesis"), "--config-file", "schemathesis.toml", "run"]
    command += [f"http://{broker.admin}/api/openapi.json", "--checks", CHECKS, "--seed", "1", "--mode", "all"]
    command += ["--phases", "fuzzing", "--max-examples", "12", "--no-shrink", "--generation-database", "none"]
    command += ["--exclude-operation-id-regex", excluded]
    done = subprocess.run(
        command, cwd=folder, env={"NO_PROXY": "*"}, check=False, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_any_name_gets_an_answer_that_the_document_describes(broker, tmp_path):
    # After these, a send or a move might rightly wait or find no room.
    fuzz(broker, tmp_path, "", excluded="^(block_address|put_settings|patch_settings)$")


def test_so_does_any_request_about_things_that_exist(broker, tmp_path):
    client = Client(broker.stomp_port, "1.2")
    client.send("q", ["text", b"\xff\x00"])
    client.call("send", "q", "once", **{"producer-id": "p", "producer-sequence": "0"})
    client.subscribe("q", ack="client")
    client.call("begin", "t")
    client.call("send", "q", "uncommitted", transaction="t")
    settings = """
        parameters = { "path.name" = "q", "path.id" = "p", "path.match" = "other" }
        [[operations]]
        include-operation-id = "block_address"
        parameters = { "path.name" = "other" }
    """
    fuzz(broker, tmp_path, settings, excluded="^(delete_queue|delete_address|put_queue)$")
