"""Prometheus's own tool judges the metrics, the alert rules and the dashboard's queries."""

import json
import subprocess
from pathlib import Path

import pytest

ETC = Path(__file__).parents[3] / "etc"


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, check=False, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("config", ["""queues.'a "b" \\ ü' = {}\nqueues."line\\nbreak" = {}"""])
def test_a_live_scrape_follows_the_conventions(broker):
    metrics = broker.fetch("/metrics")
    assert "spillway_queue_messages{" in metrics
    promtool("check", "metrics", text=metrics)


def test_the_alert_rules_are_valid():
    promtool("check", "rules", ETC / "prometheus-alerts.yml")


def test_the_queries_of_the_dashboard_are_valid(tmp_path):
    panels = json.loads((ETC / "grafana-dashboard.json").read_text())["panels"]
    queries = [
        target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel.get("targets", [])
    ]
    rules = [{"record": f"query_{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")
