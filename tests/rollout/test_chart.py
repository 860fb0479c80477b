"""The Helm chart, on a real API server with the real DaemonSet controller."""

import json
import subprocess
from functools import partial

import pytest
import yaml

from tests.rollout.cluster import control_plane
from tests.rollout.roots import call
from tests.support import ROOT, eventually, need, run

CHART = ROOT / "integrations/helm/dl-audit"
CLIENT = "nvidia.com/gpu.deploy.client"
ALL_OPTIONS = "privileged=true,podMonitor.enabled=true,rules.enabled=true,dashboards.enabled=true"


def thing(version, kind, name, labels=None, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}} | fields


def stand_in_definition(kind):
    """The Prometheus Operator's kind, without its schema."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": anything}]
    return thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)


class Namespace:
    def __init__(self, config, name):
        flags = (f"--kubeconfig={config}", f"--namespace={name}")
        self.kubectl = partial(call, "kubectl", *flags, f"--cache-dir={config.parent}/cache")
        self.helm = partial(call, "helm", *flags)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def nodes_with_a_pod(self):
        """Plays the scheduler and the kubelet, since the controller watches only pods that have a node."""
        nodes = set()
        for pod in self.get("pods")["items"]:
            name = pod["metadata"]["name"]
            if "deletionTimestamp" in pod["metadata"]:
                self.kubectl("delete", "pod", name, "--force")
            elif node := pod["spec"].get("nodeName"):
                nodes.add(node)
            else:
                wanted = pod["spec"]["affinity"]["nodeAffinity"][
                    "requiredDuringSchedulingIgnoredDuringExecution"
                ]
                (node,) = wanted["nodeSelectorTerms"][0]["matchFields"][0]["values"]
                binding = thing("v1", "Binding", name, target={"kind": "Node", "name": node})
                self.kubectl("create", "--filename=-", input=json.dumps(binding))
        return nodes


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as config:
        things = [
            thing("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia"),
            thing("v1", "Node", "gpu-1", {CLIENT: "true"}),
            thing(
                "v1",
                "Node",
                "gpu-2",
                {CLIENT: "true"},
                spec={"taints": [{"key": "ill", "effect": "NoExecute"}]},
            ),
            thing("v1", "Node", "cpu-1"),
            *map(stand_in_definition, ("PodMonitor", "PrometheusRule")),
        ]
        Namespace(config, "default").kubectl("apply", "--filename=-", input=yaml.safe_dump_all(things))
        yield config


@pytest.fixture
def cluster(config, tmp_path):
    namespace = Namespace(config, name := tmp_path.name.replace("_", "-"))
    namespace.kubectl("create", "namespace", name)
    return namespace


def test_a_pod_leaves_its_node_for_a_driver_upgrade(cluster):
    cluster.helm("install", "dl-audit", CHART)
    eventually(lambda: cluster.nodes_with_a_pod() == {"gpu-1", "gpu-2"})
    # NVIDIA's k8s-driver-manager changes the label, then waits for pods that have it in their nodeSelector.
    assert all(CLIENT in pod["spec"]["nodeSelector"] for pod in cluster.get("pods")["items"])
    for value, nodes in (("paused-for-driver-upgrade", {"gpu-2"}), ("true", {"gpu-1", "gpu-2"})):
        cluster.kubectl("label", "--overwrite", "node", "gpu-1", f"{CLIENT}={value}")
        eventually(lambda nodes=nodes: cluster.nodes_with_a_pod() == nodes)
    cluster.helm("uninstall", "dl-audit")
    eventually(lambda: not cluster.nodes_with_a_pod())


def test_every_option_installs_and_rolls_back(cluster, tmp_path):
    assert run("files", tmp_path / "share").returncode == 0
    chart, settings = tmp_path / "share/integrations/helm/dl-audit", ROOT / "tests/format-1"
    cluster.helm("install", "dl-audit", chart, "--set", "image.repository=host:5000/dl-audit")
    files = f"config={settings}/config.toml,baseline={settings}/baseline.toml"
    cluster.helm(
        "upgrade", "dl-audit", chart, "--set", f"{ALL_OPTIONS},rules.labels.tier=1", "--set-file", files
    )
    rules = cluster.get("prometheusrule", "dl-audit")
    assert rules["spec"] == yaml.safe_load((ROOT / "dashboards/alerts.yml").read_text())
    assert rules["metadata"]["labels"]["tier"] == "1"
    boards = cluster.get("configmap", "dl-audit-dashboards")["data"]
    for name in ("fleet", "node"):
        assert json.loads(boards[f"dl-audit-{name}.json"]) == json.loads(
            (ROOT / f"dashboards/{name}.json").read_text()
        )
    assert cluster.get("configmap", "dl-audit")["data"] == {
        name: (settings / name).read_text() for name in ("config.toml", "baseline.toml")
    }
    pod, monitor = (
        cluster.get("daemonset", "dl-audit")["spec"]["template"],
        cluster.get("podmonitor", "dl-audit"),
    )
    (container,) = pod["spec"]["containers"]
    assert container["securityContext"]["privileged"] and {"--config", "--baseline"} < set(container["args"])
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == container["ports"][0]["name"]
    cluster.helm("rollback", "dl-audit")
    (container,) = cluster.get("daemonset", "dl-audit")["spec"]["template"]["spec"]["containers"]
    assert "privileged" not in container["securityContext"] and not cluster.get("podmonitors")["items"]


def test_the_plain_manifest_is_the_chart_with_its_defaults():
    rendered = call("helm", "template", "dl-audit", CHART, "--namespace=monitoring")
    assert yaml.safe_load(rendered) == yaml.safe_load((ROOT / "integrations/daemonset.yaml").read_text())


def test_a_label_of_ones_own_and_a_name_that_looks_like_a_number(cluster):
    cluster.helm("install", "2026", CHART, "--set", f"gpuLabel=pool=gpu,nodeSelector=null,{ALL_OPTIONS}")
    assert cluster.get("daemonset", "2026")["spec"]["template"]["spec"]["nodeSelector"] == {"pool": "gpu"}


@pytest.mark.parametrize(
    ("value", "named"),
    [("podmonitor.enabled=true", "podmonitor"), ("image.repository=host:5000/dl-audit:0.2.0", "image.tag")],
)
def test_a_wrong_value_is_refused(value, named):
    done = subprocess.run([need("helm"), "template", CHART, "--set", value], capture_output=True, text=True)
    assert done.returncode != 0 and named in done.stderr
