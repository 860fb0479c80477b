"""`--load`, end to end on a stand-in libcuda."""

import json
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from tests.support import DL_AUDIT, ROOT, eventually, need, run


@pytest.fixture
def rig(workstation):
    workstation.copy_speeds = dict.fromkeys(workstation.gpus, 30)
    for gpu in workstation.gpus:
        gpu.nvml |= {"busy": 0, "processes": 0}
    return workstation


def events(rig):
    log = rig.folder / "cuda.log"
    return [line.split(" ", 1) for line in log.read_text().splitlines()] if log.exists() else []


def assert_all_is_freed(rig):
    counts = Counter(map(tuple, events(rig)))
    taken = {(gpu, event): number for (gpu, event), number in counts.items() if event.startswith("take")}
    assert taken and all(
        counts[gpu, event.replace("take", "free")] == number for (gpu, event), number in taken.items()
    )


def start(rig, seconds):
    command = [DL_AUDIT, "now", "--sysroot", rig.write().root, "--load", str(seconds), "--format", "json"]
    return subprocess.Popen(
        command, env=rig.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def bandwidth_verdicts(report):
    return [
        r["verdict"]
        for r in sorted(report["results"], key=lambda r: r["subject"])
        if r["check"] == "gpu-bandwidth"
    ]


def test_copies_are_judged_a_busy_gpu_is_skipped_and_the_recording_keeps_it_all(rig, tmp_path):
    rig.copy_speeds[rig.gpus[1]] = 6
    rig.gpus[3].nvml["processes"] = 1
    done = run("record", tmp_path / "r", "--sysroot", rig.write().root, "--load", "6", env=rig.environment)
    assert done.returncode == 0 and "Heating" in done.stderr
    report = json.loads(run("now", "--from", tmp_path / "r", "--format", "json").stdout)
    assert bandwidth_verdicts(report) == ["pass", "fail", "pass", "unknown"]
    slow = report["load"][1]
    assert (
        slow["to_gpu"] <= 6
        and slow["from_gpu_together"] <= 6
        and slow["predicted"] == 31.5
        and slow["heated_seconds"] > 0
    )
    assert rig.gpus[3].address not in {gpu for gpu, _ in events(rig)}
    assert "GPU 3 skipped: someone is using it" in run("now", "--from", tmp_path / "r").stdout
    assert_all_is_freed(rig)


def test_a_gpu_that_nears_shutdown_is_stopped_and_the_others_go_on(rig):
    process = start(rig, 7)
    eventually(lambda: [rig.gpus[0].address, "launch"] in events(rig))
    rig.gpus[0].nvml["celsius"] = 93
    rig.write()
    load = json.loads(process.communicate(timeout=60)[0])["load"]
    assert "93 °C" in load[0]["remark"] and load[0]["heated_seconds"] < load[1]["heated_seconds"]
    assert_all_is_freed(rig)


@pytest.mark.parametrize(
    "stop", [[signal.SIGINT], [signal.SIGTERM], [signal.SIGHUP], [signal.SIGINT] * 5], ids=str
)
def test_an_interrupt_frees_everything(rig, stop):
    del rig.buses[2:5]
    process = start(rig, 300)
    eventually(lambda: any(event == "launch" for _, event in events(rig)))
    for each in stop:
        process.send_signal(each)
        time.sleep(0.01)
    assert "Traceback" not in process.communicate(timeout=30)[1] and process.returncode == 130
    assert_all_is_freed(rig)


def test_without_libcuda_it_says_so_and_still_audits(rig):
    rig.libraries.pop()
    rig.gpus[0].width = 4
    report = json.loads(start(rig, 1).communicate(timeout=60)[0])
    assert bandwidth_verdicts(report) == ["unknown"] * 4 and "libcuda" in report["load"][0]["remark"]
    assert report["results"][0]["check"] == "pcie-width"


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_ptxas_accepts_the_kernel(architecture, tmp_path):
    show = "import sys, cuda_worker; sys.stdout.buffer.write(cuda_worker.PTX)"
    (tmp_path / "heat.ptx").write_bytes(
        subprocess.check_output([sys.executable, "-c", show], cwd=ROOT / "auditor/live")
    )
    subprocess.run(
        [need("ptxas"), "--warning-as-error", "-arch", architecture, "-o", "heat.cubin", "heat.ptx"],
        cwd=tmp_path,
        check=True,
    )
    assert b"heat" in (tmp_path / "heat.cubin").read_bytes()
