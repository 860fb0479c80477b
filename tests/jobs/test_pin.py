"""Pinning a job."""

import json
import os
import subprocess
import sys

import pytest

from auditor.dumps import importer
from auditor.jobs.pin import Allowance, find_gpu, pin
from auditor.sources import assemble
from tests.rig.devices import GIB, a6000, infiniband, set_port
from tests.rig.server import Server
from tests.support import fixture, run

HGX = fixture("hgx-healthy")


def pinnings(rig):
    machine, _ = assemble.replay(rig.number().record())
    return [pin(machine, gpu, None) for gpu in machine.gpus]


@pytest.mark.parametrize(
    "name", ["5", "GPU5", "34:00.0", "00000000:34:00.0", "GPU-5eed0034-0000-4000-8000-00c0ffee0000"]
)
def test_a_gpu_by_index_address_or_uuid(name):
    answer = json.loads(run("pin", name, "--from", HGX, "--format", "json").stdout)
    assert [answer[key] for key in ("gpu", "cpus", "numa_node", "nic", "nvme")] == [
        "0000:34:00.0",
        "56-111,168-223",
        1,
        "0000:35:00.0",
        "0000:33:00.0",
    ]
    assert answer["environment"]["NCCL_IB_HCA"] == "=mlx5_5:1"


def test_a_gpu_that_is_not_there():
    done = run("pin", "8", "--from", HGX)
    assert done.returncode == 2 and "no GPU `8`" in done.stderr


def test_gpus_are_spread_over_equally_near_nics_that_are_up(workstation):
    nics = [workstation.plug(0, infiniband(f"mlx5_{number}")) for number in range(3)]
    set_port(nics[0], "mlx5_0", 0)
    assert [each.nic for each in pinnings(workstation)] == [nics[n].address for n in (1, 2, 1, 2)]


def test_it_never_binds_to_a_node_without_memory(tmp_path):
    rig = Server(tmp_path, "nps4", sockets=1, nodes_per_socket=4, cores=16)
    rig.memory = [0, 64 * GIB, 64 * GIB, 0]
    rig.plug(3, a6000(), 4)
    assert [(each.cpus, each.numa_node) for each in pinnings(rig)] == [("12-15,28-31", 2)]


@pytest.mark.parametrize(("allowed", "cpus"), [(range(50, 60), "56-59"), (range(4), "0-3")])
def test_it_keeps_within_the_callers_cpuset(allowed, cpus):
    machine, _ = assemble.replay(importer.load([HGX]))
    chosen = pin(machine, find_gpu(machine, "5"), Allowance(frozenset(allowed), frozenset([0])))
    assert (chosen.cpus, chosen.numa_node) == (cpus, None)


def test_shell_output_is_quoted(workstation, tmp_path):
    name = "a'; touch made; $(touch made)"
    workstation.plug(0, infiniband(name))
    exports = run(
        "pin", 0, "--sysroot", workstation.number().write().root, env=workstation.environment
    ).stdout
    shown = subprocess.check_output(
        ["sh", "-c", exports + 'printf %s "$NCCL_IB_HCA"'], cwd=tmp_path, text=True
    )
    assert shown == f"={name}:1" and not (tmp_path / "made").exists()


def test_it_runs_a_command_so_pinned_and_gives_its_exit_code(workstation):
    cpu = max(os.sched_getaffinity(0))
    workstation.files["sys/devices/system/node/node0/cpulist"] = cpu
    job = (
        "import os; print(*os.sched_getaffinity(0), os.environ['CUDA_VISIBLE_DEVICES'][:8]); "
        "raise SystemExit(7)"
    )
    done = run(
        "pin",
        1,
        "--sysroot",
        workstation.write().root,
        "--",
        sys.executable,
        "-c",
        job,
        env=workstation.environment,
    )
    assert (done.returncode, done.stdout.split()) == (7, [str(cpu), "GPU-5eed"])
