"""From a hot GPU to a webhook, and from every panel to data, on a real Prometheus and Alertmanager."""

import contextlib
import http.server
import json
import subprocess
import threading
import time
import urllib.parse
import urllib.request

import pytest
import yaml

from tests.rig import models
from tests.rig.devices import infiniband
from tests.support import ROOT, Daemon, eventually, fixture, free_port, need, run

FOLDER = ROOT / "dashboards"
PATIENCE = 90


class Inbox(http.server.ThreadingHTTPServer):
    """Stands for the pager and the ticket system."""

    def __init__(self):
        self.received = received = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                received.extend(alert | {"receiver": message["receiver"]} for alert in message["alerts"])
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def about(self, daemon, **wanted):
        return [
            alert
            for alert in list(self.received)
            if alert["labels"]["instance"] == instance(daemon)
            and wanted.items() <= (alert | alert["labels"]).items()
        ]

    def wait_for(self, daemon, **wanted):
        return eventually(lambda: self.about(daemon, **wanted), PATIENCE)[0]


def instance(daemon):
    return f"127.0.0.1:{daemon.port}"


def fetch(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", timeout=30) as answer:
        return answer.read().decode()


def shipped(name):
    return yaml.safe_load((FOLDER / name).read_text("utf-8"))


@contextlib.contextmanager
def service(tool, folder, configuration, *flags):
    """Runs Prometheus or Alertmanager on loopback, and gives its port."""
    port, path, log = free_port(), folder / f"{tool}.yml", folder / f"{tool}.log"
    path.write_text(yaml.safe_dump(configuration))
    command = [need(tool), f"--config.file={path}", f"--web.listen-address=127.0.0.1:{port}", *flags]
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as process:

        def ready():
            assert process.poll() is None, log.read_text()
            with contextlib.suppress(OSError):
                return fetch(port, "/-/ready")

        try:
            eventually(ready, PATIENCE)
            yield port
        finally:
            process.kill()


def alertmanager(folder, inbox):
    configuration = shipped("alertmanager.yml")
    configuration["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    for receiver in configuration["receivers"]:
        receiver["webhook_configs"][0]["url"] = f"http://127.0.0.1:{inbox.server_port}/"
    flags = [f"--storage.path={folder}/silences", "--cluster.listen-address="]
    return service("prometheus-alertmanager", folder, configuration, *flags)


def prometheus(folder, alertmanager_port, daemons):
    rules = shipped("alerts.yml")
    for rule in rules["groups"][0]["rules"]:
        if "for" in rule:
            # A minute becomes a second, which keeps the alerts in their order.
            rule["for"] = rule["for"].replace("m", "s")
    (folder / "alerts.yml").write_text(yaml.safe_dump(rules))
    configuration = shipped("prometheus.yml")
    configuration["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (manager,), (job,) = configuration["alerting"]["alertmanagers"], configuration["scrape_configs"]
    manager["static_configs"] = [{"targets": [f"127.0.0.1:{alertmanager_port}"]}]
    job |= {"job_name": "any-name", "static_configs": [{"targets": list(map(instance, daemons))}]}
    flags = [f"--storage.tsdb.path={folder}/series", "--rules.alert.resend-delay=2s"]
    return service("prometheus", folder, configuration, *flags)


def panels(port, board, node):
    """Each panel's answers, with Grafana's variables filled in. Waits until every query has data."""
    variables = {"$node": node, "$__range": "10m", "$__rate_interval": "1m"}

    def answer(target):
        expression, now = target["expr"], time.time()
        for name, value in variables.items():
            expression = expression.replace(name, value)
        span = {} if target.get("instant") else {"start": now - 60, "end": now, "step": 1}
        question = urllib.parse.urlencode({"query": expression} | span)
        return json.loads(fetch(port, f"/api/v1/query{'_range' if span else ''}?{question}"))["data"][
            "result"
        ]

    answers = {}
    for panel in json.loads((FOLDER / f"{board}.json").read_text("utf-8"))["panels"]:
        try:
            answers[panel["title"]] = [eventually(lambda t=t: answer(t)) for t in panel["targets"]]
        except (AssertionError, OSError) as error:
            pytest.fail(f"{board}: {panel['title']}: {error}")
    return answers


def column(answers, label):
    return {row["metric"][label] for answer in answers for row in answer}


def test_a_fleet_from_a_hot_gpu_to_the_pager_and_the_dashboards(tmp_path):
    promtool = need("promtool")
    rig, spare = (models.workstation(tmp_path / name) for name in ("rig", "spare"))
    for server in (rig, spare):
        server.plug(0, infiniband("mlx5_0"))  # So that the placement panel has a NIC to show.
        server.number()
    gpu = rig.gpus[2]
    with contextlib.ExitStack() as stack:
        heated = stack.enter_context(Daemon(tmp_path / "heated", rig, interval=0.5))
        paused = stack.enter_context(Daemon(tmp_path / "paused", spare, interval=0.5))
        faulty, healthy = (
            stack.enter_context(Daemon(tmp_path / name, None, "--from", fixture(name), interval=1))
            for name in ("hgx-faulty", "dgx1-like")
        )
        daemons = [heated, paused, faulty, healthy]
        inbox = stack.enter_context(Inbox())
        manager = stack.enter_context(alertmanager(tmp_path, inbox))
        port = stack.enter_context(prometheus(tmp_path, manager, daemons))
        assert run("pause", 600, "--state-dir", paused.state).returncode == 0

        uplink = inbox.wait_for(faulty, alertname="DlAuditCriticalFinding", check="pcie-width")
        assert "GPU 2 (slot 23, 0000:1c:00.0). The link runs at x8 of x16" in uplink["annotations"]["summary"]
        assert not inbox.about(heated, receiver="pager")

        cool = dict(gpu.nvml)
        gpu.nvml |= {"celsius": 83, "reasons": 0x20, "clock": 1200}
        rig.write()
        page = inbox.wait_for(heated, alertname="DlAuditGpuThrottling", status="firing")
        assert page["receiver"] == "pager"
        assert page["annotations"]["summary"] == (
            f"{instance(heated)}: GPU 2 (slot {gpu.slot}, {gpu.address}) is throttling thermally at 83 °C. "
            "Its clock is 1200 MHz."
        )

        for daemon in daemons:
            lint = subprocess.run(
                [promtool, "check", "metrics"], input=daemon.get("/metrics"), capture_output=True, text=True
            )
            assert (lint.returncode, lint.stdout, lint.stderr) == (0, "", "")
        node = panels(port, "node", instance(heated))
        assert column(node["Throttle reason"], "address") == {each.address for each in rig.gpus}
        fleet = panels(port, "fleet", ".+")
        assert column(fleet["Nodes"], "instance") == set(map(instance, daemons))
        assert column(fleet["Degraded links"], "instance") == {instance(faulty)}
        assert column(fleet["Odd layouts"], "instance") == {instance(faulty), instance(healthy)}
        assert "paused" in column(fleet["Unchecked nodes"], "why")

        # The symptoms have outlasted their hold time once the faulty node's warnings are in.
        inbox.wait_for(faulty, alertname="DlAuditWarningFinding", check="nic-port", receiver="tickets")
        gpu.nvml = cool
        rig.write()
        inbox.wait_for(heated, alertname="DlAuditGpuThrottling", status="resolved")

        healthy.process.terminate()
        inbox.wait_for(healthy, alertname="DlAuditDown", status="firing")

        def causes(daemon):
            """On a loaded machine a scrape or a sample can be seconds late, so those alerts are left out."""
            labels = [alert["labels"] for alert in inbox.about(daemon)]
            return {each.get("check", each["alertname"]) for each in labels} - {"DlAuditDown", "DlAuditStale"}

        assert causes(heated) == {"DlAuditGpuThrottling"}
        assert causes(faulty) == {"DlAuditGpuThrottling", "pcie-width", "nic-port"}
        assert causes(paused) == causes(healthy) == set()
        sampled = paused.value("source_last_success_timestamp_seconds", source="sysfs")
        eventually(lambda: paused.value("source_last_success_timestamp_seconds", source="sysfs") > sampled)
        (group,) = json.loads(fetch(port, "/api/v1/rules"))["data"]["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
