"""Each check passes, fails and says unknown, through the real pynvml, parsers and a made-up sysfs."""

import pytest

from auditor.audit.pipeline import audit
from auditor.checks import CHECKS
from auditor.dumps import importer
from auditor.model.layout import Layout
from tests.rig import models
from tests.rig.devices import GIB, bars, h100, infiniband, radeon, set_port, switch
from tests.support import alarms, finding, fixture, results, verdicts

FAULTS = {}


def fault(check, severity, build=models.hgx):
    """Registers a function that plants a fault and returns the subject to be blamed."""

    def register(plant):
        FAULTS[plant.__name__] = check, severity, build, plant
        return plant

    return register


def on_gpu(name, check, severity, build=models.hgx, **readings):
    def plant(rig):
        rig.gpus[1].nvml |= readings
        return rig.gpus[1]

    plant.__name__ = name
    fault(check, severity, build)(plant)


on_gpu("at_80", "gpu-hot", "warning", celsius=80)
on_gpu("at_its_own_limit", "gpu-hot", "warning", celsius=76, threshold3=75)
on_gpu("software_slowdown", "thermal-throttle", "warning", reasons=0x20)
on_gpu("hardware_slowdown", "thermal-throttle", "critical", reasons=0x48)
on_gpu("fan_at_zero", "fan-stalled", "critical", models.workstation, celsius=75, fan0=0)
on_gpu("second_fan_at_zero", "fan-stalled", "critical", models.workstation, celsius=76, fans=2, fan1=0)
on_gpu("fan_to_spare", "fan-curve", "warning", models.workstation, celsius=80, fan0=80)
on_gpu("fan_flat_out", "airflow", "warning", models.workstation, celsius=84, fan0=100)
on_gpu("outlier", "thermal-outlier", "warning", celsius=77)
on_gpu("braked", "power-brake", "critical", reasons=0x88)
on_gpu("capped", "power-limit", "warning", limit=500_000)
on_gpu("capped_unlike_the_others", "power-limit", "warning", limit=660_000)
on_gpu("unpowered", "psu", "critical", index="!8")
on_gpu("lost_to_the_driver", "gpu-lost", "critical", index="!15")
on_gpu("needs_a_reset", "gpu-driver", "critical", reasons="!16")
on_gpu("asks_for_a_reset", "gpu-driver", "warning", field230=1)
on_gpu("uncorrectable_ecc", "gpu-memory-errors", "critical", ecc1=2)
on_gpu("failed_remap", "gpu-memory-errors", "critical", remap="0 9 0 1")
on_gpu("pending_remap", "gpu-memory-errors", "warning", remap="0 1 1 0")
on_gpu("precautionary_remap", "gpu-memory-errors", "info", remap="1 0 1 0")
on_gpu("nvlink_down", "nvlink", "critical", nvlink3=0)


@fault("pcie-width", "critical")
def narrow_uplink(rig):
    rig.switches[1].width = 8
    return rig.switches[1]


@fault("pcie-width", "warning")
def narrow_drive(rig):
    rig.drives[3].width = 2
    return rig.drives[3]


@fault("pcie-width", "warning")
def narrow_idle_gpu(rig):
    rig.idle().gpus[3].width = 8
    return rig.gpus[3]


@fault("pcie-speed", "critical")
def slow_uplink_above_an_idle_gpu(rig):
    rig.idle().switches[5].generation = 3
    return rig.switches[5]


@fault("pcie-speed", "warning")
def slow_drive(rig):
    rig.drives[0].generation = 1
    return rig.drives[0]


@fault("pcie-slot-limit", "warning")
def platform_two_generations_older(rig):
    rig.switches[0].parent.max_generation = 3
    return rig.switches[0]


def add_layers(rig, count):
    inner = outer = rig.plug(0, switch())
    for _ in range(count - 1):
        inner = inner.plug(switch())
    inner.plug(h100())
    rig.number()
    return outer, inner


@fault("pcie-switch-depth", "warning", models.workstation)
def three_layers(rig):
    return add_layers(rig, 3)[1]


@fault("pcie-oversubscription", "info")
def three_gpus_on_one_uplink(rig):
    rig.switches[0].plug(h100()), rig.switches[0].plug(h100()), rig.number()
    return rig.switches[0]


@fault("root-port-balance", "info")
def crowded_root_port(rig):
    three_gpus_on_one_uplink(rig)


@fault("numa-gpu-balance", "warning")
def crowded_socket(rig):
    three_gpus_on_one_uplink(rig)


@fault("numa-memory", "warning")
def poor_socket(rig):
    rig.memory[1] = 880 * GIB
    return "socket1"


@fault("numa-affinity", "warning")
def no_node(rig):
    rig.gpus[2].node = -1
    return rig.gpus[2]


@fault("nic-placement", "warning")
def nic_missing_from_one_switch(rig):
    rig.remove(rig.nics[6])
    return rig.gpus[6]


@fault("nic-ratio", "info")
def three_nics(rig):
    for nic in rig.nics[3:]:
        rig.remove(nic)


@fault("nvme-placement", "info")
def drive_missing_from_one_switch(rig):
    rig.remove(rig.drives[2])
    return rig.gpus[2]


@fault("nvme-per-socket", "info")
def no_drive_on_a_socket(rig):
    for drive in rig.drives[4:]:
        rig.remove(drive)
    return "socket1"


@fault("topo-mismatch", "info")
def wrong_matrix(rig):
    rig.commands["nvidia-smi"] = f"echo '{rig.matrix().replace('PIX', 'SYS')}'"


@fault("gpu-driver", "warning")
def no_driver(rig):
    rig.libraries = []
    for gpu in rig.gpus:
        gpu.driver = "nouveau"


@fault("chassis-fan", "critical")
def failed_fan(rig):
    rig.sensors[1] = "FAN2 | 42h | lnr | 29.2 | 0 RPM"
    return "fan:FAN2"


@fault("chassis-fan", "critical")
def faulty_fan_in_hwmon(rig):
    files = {"name": "nct6798", "fan1_input": 0, "fan2_input": 0, "fan2_fault": 1, "fan3_input": 900}
    rig.files |= {f"sys/class/hwmon/hwmon0/{name}": value for name, value in files.items()}
    return "fan:nct6798-fan2"


@fault("psu", "critical")
def failed_supply(rig):
    rig.sensors[5] += ", Failure detected"
    return "psu:PS2"


@fault("psu", "warning")
def small_supplies(rig):
    rig.supply_watts = [2000, 2000]


@fault("pcie-errors", "info")
def old_errors(rig):
    rig.gpus[4].parent.correctable = 5000
    return rig.gpus[4]


@fault("pcie-acs", "warning")
def redirecting_port(rig):
    rig.gpus[0].parent.acs = 0x1D
    return rig.gpus[0].parent


@fault("iommu-mode", "warning")
def translating(rig):
    for gpu in rig.gpus:
        gpu.files["iommu_group/type"] = "DMA-FQ"


@fault("gpu-bar", "warning")
def small_bar(rig):
    rig.gpus[7].files["resource"] = bars(256 << 20)
    return rig.gpus[7]


def logs(name, code, severity):
    def plant(rig):
        rig.log.append(f"NVRM: Xid (PCI:{rig.gpus[3].address[:-2]}): {code}, pid=1, name=python, details")
        return rig.gpus[3]

    plant.__name__ = name
    fault("gpu-xid", severity)(plant)


logs("hardware_xid", 48, "critical")
logs("application_xid", 31, "info")
logs("unlisted_xid", 61, "warning")


@fault("nvlink-fabric", "critical")
def fabric_not_started(rig):
    for gpu in rig.gpus:
        gpu.nvml["fabric"] = 1


@fault("nic-port", "warning")
def port_down(rig):
    set_port(rig.nics[2], "mlx5_2", 0)
    return rig.nics[2]


@fault("nic-port", "warning")
def port_slow(rig):
    set_port(rig.nics[2], "mlx5_2", 200)
    return rig.nics[2]


@fault("gpu-mixed", "info", models.workstation)
def another_model(rig):
    rig.gpus[0].id = "10de:2231"


@fault("host-memory", "warning")
def little_memory(rig):
    rig.memory = [256 * GIB] * 2


@fault("host-memory", "info")
def modest_memory(rig):
    rig.memory = [504 * GIB] * 2


@fault("memory-channels", "warning")
def smaller_dimms_on_one_socket(rig):
    rig.dimms |= {(1, channel): 64 for channel in "ABCDEFGH"}
    return "socket1"


@fault("cpu-capacity", "warning")
def few_threads(rig):
    rig.cores = 3


@fault("cpu-capacity", "info")
def slow_cpus(rig):
    rig.files["sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq"] = 1800000


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_once_and_on_the_right_subject(name, tmp_path):
    check, severity, build, plant = FAULTS[name]
    rig = build(tmp_path, cores=24) if build is models.hgx else build(tmp_path)
    culprit = plant(rig) or "machine"
    found = finding(rig.audit(), check)
    assert (found.subject, found.severity.value) == (getattr(culprit, "address", culprit), severity)
    assert found.remedy


ELSEWHERE = {"gpu-bandwidth", "baseline-drift"}  # In test_load.py and test_baseline.py.


def test_every_check_has_a_failing_test():
    assert {check for check, *_ in FAULTS.values()} | ELSEWHERE == set(CHECKS)


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    rigs = [build(tmp_path_factory.mktemp("rig")) for build in (models.hgx, models.workstation, models.dgx1)]
    return [rig.record({1: None}) for rig in rigs]


@pytest.mark.parametrize("check", sorted(CHECKS.keys() - ELSEWHERE))
def test_a_healthy_machine_passes(check, healthy):
    assert "pass" in {
        verdict for recording in healthy for verdict in verdicts(audit(recording).report, check)
    }


def test_a_healthy_hgx_server_has_nothing_to_report(healthy):
    assert {result.verdict for result in audit(healthy[0]).report.results} == {"pass"}


@pytest.mark.parametrize("check", sorted(CHECKS.keys() - {"gpu-bandwidth"}))
def test_a_bare_list_of_devices_is_unknown(check, hgx, tmp_path):
    """Only what a list of ids shows can be judged, and with GPUs alone in it, not even that."""
    wanted = ("[10de:2330]", "[10de:22a3]", "[15b3:1021]") if check != "nic-ratio" else ("[10de:2330]",)
    lines = [line for line in hgx.lspci("-nn").splitlines() if any(ids in line for ids in wanted)]
    (tmp_path / "dump").write_text(hgx.matrix() if check == "gpu-mixed" else "\n".join(lines))
    report = audit(importer.load([tmp_path / "dump"]), baseline=Layout(sockets=2)).report
    assert verdicts(report, check) == {"unknown"}
    assert all(result.remedy for result in results(report, check))


@pytest.mark.parametrize("name", ["hgx-healthy", "dgx1-like", "dgx2-like", "cloud-guest"])
def test_healthy_fixtures_raise_no_alarm(name):
    report = audit(importer.load([fixture(name)])).report
    assert (report.status, alarms(report)) == ("ok", set())


def test_a_narrow_uplink_names_all_that_suffer_and_the_cost(hgx):
    hgx.switches[1].width = 8
    found = finding(hgx.audit(), "pcie-width")
    assert set(found.affects) == {hgx.gpus[1].address, hgx.nics[1].address, hgx.drives[1].address}
    assert "31.5 of 63.0 GB/s" in found.message


def test_79_degrees_is_not_hot(workstation):
    for gpu in workstation.gpus:
        gpu.nvml["celsius"] = 79
    assert alarms(workstation.audit()) == set()


def test_without_root_links_are_judged_and_acs_is_unknown(hgx):
    hgx.privileged, hgx.switches[2].width, hgx.gpus[0].parent.acs = False, 4, 0x1D
    report = hgx.audit()
    assert {check for check, _, _ in alarms(report)} == {"pcie-width", "nic-port"}
    assert {r.check for r in report.results if r.verdict == "unknown"} == {
        "pcie-acs", "gpu-xid", "chassis-fan", "psu", "memory-channels",
    }  # fmt: skip
    assert all("root" in result.message for result in report.results if result.verdict == "unknown")


def test_all_gpus_hot_at_once_is_one_finding_on_the_machine(workstation):
    for gpu in workstation.gpus:
        gpu.nvml |= {"celsius": 86, "fan0": 100}
    found = finding(workstation.audit(), "airflow")
    assert found.subject == "machine" and "chassis or the room" in found.message


def test_one_error_in_a_short_window_is_no_storm(hgx):
    assert alarms(hgx.audit({1: lambda: setattr(hgx.gpus[0], "correctable", 1)})) == set()


def test_a_new_uncorrectable_error_is_critical_and_a_counter_reset_is_not(hgx):
    hgx.gpus[1].correctable = 10**6

    def change():
        hgx.nics[0].uncorrectable, hgx.gpus[1].correctable = 1, 0

    assert alarms(hgx.audit({1: change})) == {("pcie-errors", hgx.nics[0].address, "critical")}


def test_errors_seen_only_in_the_root_ports_total_count(hgx):
    port = hgx.switches[3].parent
    report = hgx.audit({1: lambda: port.files.update(aer_rootport_total_err_fatal=1)})
    assert alarms(report) == {("pcie-errors", hgx.switches[3].address, "critical")}


@pytest.mark.parametrize(("replays", "expected"), [(31, "pass"), (32, "fail")])
def test_the_replay_limit_of_gen5_x16(hgx, replays, expected):
    report = hgx.audit({60: lambda: hgx.gpus[0].nvml.update(replays=replays)})
    assert [r.verdict for r in results(report, "pcie-errors") if r.subject == hgx.gpus[0].address] == [
        expected
    ]


def test_growing_nvlink_errors(hgx):
    report = hgx.audit({60: lambda: hgx.gpus[2].nvml.update(field163=50)})
    assert alarms(report) == {("nvlink", hgx.gpus[2].address, "critical")}


def test_the_fabric_is_given_time_after_boot(hgx):
    hgx.files["proc/uptime"] = "40.00 1.00"
    hgx.gpus[0].nvml["fabric"] = 2
    assert verdicts(hgx.audit(), "nvlink-fabric") == {"unknown"}


def test_an_sxid_is_critical_unless_it_is_non_fatal(hgx):
    hgx.log += [
        "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error",
        "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Severity 0 Engine instance 32",
        "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM Fault Up",
    ]
    assert alarms(hgx.audit()) == {
        ("gpu-xid", "0000:05:00.0", "warning"),
        ("gpu-xid", "0000:06:00.0", "critical"),
    }


def test_an_xid_written_from_user_space_is_ignored(hgx):
    hgx.files["dev/kmsg"] = (
        f"12,1,1000,-;NVRM: Xid (PCI:{hgx.gpus[0].address[:-2]}): 79, GPU has fallen off the bus."
    )
    assert alarms(hgx.audit()) == set()


def test_a_machine_with_only_spinning_disks_says_so(workstation):
    workstation.remove(workstation.drives[0])
    workstation.files["sys/block/sda/queue/rotational"] = 1
    assert "only spinning disks" in finding(workstation.audit(), "nvme-per-socket").message


def test_without_switches_a_nic_and_a_drive_on_the_socket_pass(workstation):
    workstation.plug(0, infiniband("mlx5_0", "101b", 200, 4), 4)
    report = workstation.number().audit()
    assert verdicts(report, "nic-placement") == verdicts(report, "nvme-placement") == {"pass"}


def test_an_amd_gpu_is_judged_from_hwmon(tmp_path):
    rig = models.workstation(tmp_path, gpus=2, make_gpu=radeon)
    rig.gpus[1].files["hwmon/hwmon3/temp1_input"] = 84000
    report = rig.audit()
    assert {(check, subject) for check, subject, _ in alarms(report)} == {
        (check, rig.gpus[1].address) for check in ("gpu-hot", "fan-curve", "thermal-outlier")
    }
    assert verdicts(report, "fan-stalled") == {"pass"} and not results(report, "gpu-driver")


@pytest.mark.parametrize("away", [{"fallen": True}, {"driver": "vfio-pci"}])
def test_unbridged_cards_stay_normal_when_half_of_a_bridged_pair_is_away(workstation, away):
    for gpu in workstation.gpus[:2]:
        gpu.nvml |= {f"nvlink{link}": 1 for link in range(4)}
    vars(workstation.gpus[1]).update(away)
    assert "fail" not in verdicts(workstation.audit(), "nvlink")


@pytest.mark.parametrize(
    ("readings", "check"),
    [
        (["nvlink3"], "nvlink"),
        (["ecc1"], "gpu-memory-errors"),
        (["remap"], "gpu-memory-errors"),
        (["fabric"], "nvlink-fabric"),
        (["pstate", "reasons"], "gpu-lost"),
    ],
)
def test_a_reading_that_fails_is_unknown(hgx, readings, check):
    hgx.gpus[2].nvml |= dict.fromkeys(readings, "!999")
    report = hgx.audit()
    assert alarms(report) == set() and [r.verdict for r in results(report, check)].count("unknown") == 1


def test_a_nic_that_has_fallen_off_the_bus(hgx):
    hgx.nics[2].fallen = True
    assert alarms(hgx.audit()) == {("pcie-width", hgx.nics[2].address, "critical")}


def test_hot_memory_that_only_the_margin_shows(hgx):
    hgx.gpus[0].nvml |= {"celsius": 68, "field82": 96, "margin": -1}
    assert "memory of GPU 0 (slot 21, 0000:0c:00.0) is at 96 °C" in finding(hgx.audit(), "gpu-hot").message


def test_an_amd_hot_spot_under_a_cool_edge(tmp_path):
    rig = models.workstation(tmp_path, 1, lambda: radeon(celsius=72, rpm=12))
    junction = {"label": "junction", "input": 112000, "crit": 110000}
    rig.gpus[0].files |= {f"hwmon/hwmon3/temp2_{name}": value for name, value in junction.items()}
    assert {check for check, _, _ in alarms(rig.audit())} == {"gpu-hot", "fan-stalled"}
