"""Each vendor's GPUs go to their own backend, and the real H100's recordings read as nvidia-smi did."""

import pytest

from auditor.audit.pipeline import audit
from auditor.dumps import importer
from tests.support import alarms, fixture, results, verdicts

ASCEND = """\
00:00.0 Host bridge: Intel Corporation Device 09a2
\tFlags: fast devsel

00:1f.0 ISA bridge: Intel Corporation Device a1cb
\tFlags: bus master, medium devsel, latency 0
\tKernel driver in use: lpc_ich

81:00.0 Processing accelerators: Huawei Technologies Co., Ltd. Device d802 (rev 20)
\tFlags: bus master, fast devsel, latency 0, NUMA node 1
\tKernel driver in use: devdrv_device_driver

"""


def test_an_unknown_vendor_is_not_nvidia(tmp_path):
    (tmp_path / "dump").write_text(ASCEND)
    report = audit(importer.load([tmp_path / "dump"])).report
    assert len(report.gpus) == 1 and not results(report, "gpu-driver") and not results(report, "gpu-xid")


@pytest.mark.parametrize("driver", ["nvidia", "nouveau"])
@pytest.mark.parametrize(
    ("other_id", "other_name", "verdict"), [("1e07", "2080 Ti", "pass"), ("1e87", "2080", "fail")]
)
def test_one_model_under_two_ids_is_not_mixed(workstation, driver, other_id, other_name, verdict):
    for gpu in workstation.gpus:
        gpu.id, gpu.driver, gpu.nvml["name"] = "10de:1e04", driver, "GeForce RTX 2080 Ti"
    workstation.gpus[1].id, workstation.gpus[1].nvml["name"] = f"10de:{other_id}", f"GeForce RTX {other_name}"
    assert verdicts(workstation.audit(), "gpu-mixed") == {verdict}


@pytest.mark.parametrize("name", ["h100-idle", "h100-busy", "h100-load"])
def test_a_real_h100_raises_no_alarm(name):
    report = audit(importer.load([fixture(name)])).report
    (gpu,) = report.gpus
    assert (report.status, alarms(report)) == ("ok", set())
    assert (gpu.name, gpu.link.generation, gpu.link.width) == ("NVIDIA H100 80GB HBM3", 5, 16)
    assert (gpu.limit_watts, gpu.max_megahertz, gpu.fan_count) == (700, 1980, 0)
    assert gpu.throttled == {"thermal": False, "power_brake": False, "power_cap": name == "h100-busy"}
