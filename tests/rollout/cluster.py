"""A real Kubernetes control plane on loopback. It has no kubelet, so its pods never start."""

import json
import subprocess
from contextlib import ExitStack, contextmanager

from tests.rollout.roots import call
from tests.support import eventually, free_port, need


@contextmanager
def control_plane(folder):
    """Gives its kubeconfig."""
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    key, tokens, config = folder / "key", folder / "tokens", folder / "kubeconfig"
    call("openssl", "genrsa", "-out", key)
    tokens.write_text("test,admin,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    settings = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": "test"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    config.write_text(json.dumps(settings))
    config.chmod(0o600)

    with ExitStack() as running, (folder / "log").open("w") as log:

        def start(tool, *flags):
            process = running.enter_context(subprocess.Popen([need(tool), *flags], stdout=log, stderr=log))
            running.callback(process.kill)

        start(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peer}",
        )
        start(
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            f"--cert-dir={folder}",
            f"--token-auth-file={tokens}",
            "--endpoint-reconciler-type=none",
            "--allow-privileged",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        )
        is_ready = [need("kubectl"), f"--kubeconfig={config}", "get", "--raw=/readyz"]
        eventually(lambda: subprocess.run(is_ready, capture_output=True).returncode == 0, seconds=90)
        start(
            "kube-controller-manager",
            f"--kubeconfig={config}",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=daemonset,serviceaccount,garbagecollector",
        )
        yield config
