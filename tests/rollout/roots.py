"""A Debian root folder, booted with its own systemd and no network."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

from auditor import __version__
from tests.support import ROOT, eventually, lacking, need

ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive"}


def built(ending):
    return next(ROOT.glob(f"dist/dl-audit?{__version__}*.{ending}"), None) or lacking(f"dist/*.{ending}")


def call(tool, *arguments, **options):
    done = subprocess.run([need(tool), *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-2000:]
    return done.stdout


def inside(root, *command):
    return call("chroot", root, *command, env=ENVIRONMENT)


class Booted:
    def __init__(self, root, init):
        self.root, self._enter = root, [need("nsenter"), "--all", f"--target={init.pid}"]

    def attempt(self, script):
        return subprocess.run(
            [*self._enter, "sh", "-ec", script],
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __call__(self, script):
        done = self.attempt(script)
        assert done.returncode == 0, done.stdout
        return done.stdout.strip()

    @property
    def metrics(self):
        return self.attempt("curl -sf http://127.0.0.1:10400/metrics").stdout

    def unit(self, field):
        return self(f"systemctl show --value --property {field} dl-audit")


@contextmanager
def boot(root, *shared):
    """`shared` is folders of ours, which it sees read-only under /srv."""
    shutil.copy(built("deb"), root / "root/dl-audit.deb")
    command = [need("systemd-nspawn"), "--quiet", "--boot", "--register=no", "--keep-unit", "--console=pipe"]
    command += ["--private-network", f"--directory={root}"]
    command += [f"--bind-ro={folder}:/srv/{Path(folder).name}" for folder in shared]
    with psutil.Popen(command, stdin=subprocess.DEVNULL) as container:
        try:
            (init,) = eventually(lambda: [p for p in container.children() if p.name() == "systemd"])
            machine = Booted(root, init)
            eventually(lambda: machine.attempt("systemctl is-active multi-user.target").returncode == 0)
            yield machine
        finally:
            container.terminate()
