"""Green is earned: what was not seen shows in the status, the coverage and the exit code."""

import json

import pytest

from auditor.audit.pipeline import audit
from auditor.audit.policy import Policy
from auditor.dumps import importer
from auditor.model.results import Severity
from tests.rig import models
from tests.rig.devices import radeon
from tests.support import SAMPLES, audit_text, fixture, grade, run, verdicts

READINGS = ("celsius", "reasons", "pstate", "busy", "clock", "milliwatts")


def now(rig, *options):
    return run("now", "--sysroot", rig.write().root, "--window", 0, *options, env=rig.environment)


@pytest.mark.parametrize("init", [None, "!4", "!9", "!11", "!17", "!999"])
def test_gpus_that_cannot_be_read_are_unknown(workstation, init):
    workstation.gpus[0].nvml |= {"celsius": 91, "remap": "0 9 0 1"}
    workstation.driver["init"], workstation.libraries = init, workstation.libraries if init else []
    report = workstation.audit()
    assert (report.status, report.exit_code(Severity.WARNING)) == ("unknown", 3)
    assert report.why_unknown == "no readings from 4 of 4 GPUs"


@pytest.mark.parametrize(
    ("style", "shown"),
    [
        ("text", "UNKNOWN  no readings from 4 of 4 GPUs"),
        ("line", "UNKNOWN: no readings from 4 of 4 GPUs, "),
        ("nagios", "DL-AUDIT UNKNOWN - "),
        ("json", '"status": "unknown"'),
        ("prometheus", "dl_audit_status 1.0"),
        ("html", '<h1 class="unknown"><b>unknown</b>'),
    ],
)
def test_blindness_shows_in_every_format(workstation, style, shown):
    workstation.libraries = []
    done = now(workstation, "--format", style)
    assert done.returncode == 3 and shown in done.stdout


def test_one_gpu_that_fails_every_reading_is_enough(workstation):
    workstation.gpus[2].nvml |= dict.fromkeys(READINGS, "!999")
    report = workstation.audit()
    assert (report.status, verdicts(report, "gpu-driver")) == ("unknown", {"unknown"})
    assert [row.unread for row in report.gpus] == [False, False, True, False]


@pytest.mark.parametrize("lost", ["celsius", "reasons"])
def test_a_temperature_or_the_flags_alone_is_no_blindness(workstation, lost):
    workstation.gpus[2].nvml[lost] = "!999"
    report = workstation.audit()
    assert (report.status, report.coverage["cooling"]) == ("ok", "partial")


def test_a_warning_does_not_turn_blindness_into_exit_0(workstation):
    workstation.libraries, workstation.drives[0].width = [], 2
    report = workstation.audit()
    assert (report.status, report.exit_code(Severity.CRITICAL)) == ("warning", 3)


@pytest.mark.parametrize("away", [{"asleep": True}, {"driver": "vfio-pci"}], ids=str)
def test_a_gpu_that_sleeps_or_is_passed_through_is_excepted(workstation, away):
    vars(workstation.gpus[3]).update(away)
    assert workstation.audit().status == "ok"


@pytest.mark.parametrize(
    ("visible", "readable", "status"), [(2, 2, "ok"), (0, 0, "unknown"), (2, 1, "unknown")]
)
def test_a_job_must_see_its_own_gpus(workstation, visible, readable, status):
    workstation.driver["count"], workstation.files[".dockerenv"] = visible, ""
    for gpu in workstation.gpus[readable:]:
        gpu.nvml |= dict.fromkeys(READINGS, "!999")
    assert workstation.audit().status == status


def test_an_amd_gpu_without_its_sensors_is_unknown(tmp_path):
    rig = models.workstation(tmp_path, gpus=1, make_gpu=radeon)
    assert rig.audit().status == "ok"
    rig.gpus[0].files["hwmon/hwmon3/temp1_input"] = None
    assert rig.audit().status == "unknown"


def test_a_dump_in_which_nothing_passes_is_unknown(tmp_path):
    report = audit_text(tmp_path, "\tGPU0\tGPU1\nGPU0\t X \tPHB\nGPU1\tPHB\t X \n")
    assert (len(report.gpus), report.count("pass"), report.status) == (2, 0, "unknown")


@pytest.mark.parametrize(("options", "code"), [([], 0), (["--strict"], 3)])
def test_a_clean_lspci_is_no_fault_seen(hgx, tmp_path, options, code):
    (dump := tmp_path / "lspci").write_text(hgx.lspci("-vvvnn"))
    shown = {
        style: run("now", "--from", dump, "--format", style, *options)
        for style in ("text", "html", "line", "json", "nagios")
    }
    assert {done.returncode for done in shown.values()} == {code}
    assert shown["text"].stdout.startswith("NO FAULT SEEN  not checked: cooling, power, errors")
    assert '<h1 class="unknown"><b>no fault seen</b>' in shown["html"].stdout
    assert shown["line"].stdout.startswith("OK: 8 GPUs, ") and "not checked: cooling" in shown["line"].stdout
    report = json.loads(shown["json"].stdout)
    assert (report["status"], report["coverage"]["links"], report["coverage"]["host"]) == (
        "ok",
        "checked",
        "unchecked",
    )


def test_strict_changes_nothing_for_a_machine_seen_in_every_area_or_with_a_finding():
    assert run("now", "--strict", "--from", fixture("hgx-healthy")).returncode == 0
    assert run("now", "--strict", "--from", SAMPLES / "lspci.vvv.txt").returncode == 1


def test_an_area_that_does_not_apply_is_left_out(workstation):
    report = workstation.audit(policy=Policy(disabled=["nvlink"]))
    assert "fabric" not in report.coverage and set(report.coverage.values()) == {"checked"}


def test_disabled_checks_count_as_not_checked_and_are_named(tmp_path):
    faulty = importer.load([fixture("hgx-faulty")])
    troubled = sorted({r.check for r in audit(faulty).report.results if r.verdict != "pass"})
    (config := tmp_path / "config.toml").write_text(f"disabled = {troubled}")
    report = audit(faulty, Policy(disabled=troubled)).report
    assert (report.status, report.coverage["links"], sorted(report.disabled)) == ("ok", "partial", troubled)
    for style in ("text", "html", "nagios", "prometheus", "line"):
        shown = run("now", "--from", fixture("hgx-faulty"), "--config", config, "--format", style).stdout
        assert "pcie-width" in shown and "Every check that applies" not in shown


def test_an_area_whose_checks_are_all_disabled_is_unchecked(workstation):
    report = workstation.audit(policy=Policy(disabled=["gpu-clock", "power-brake", "power-limit", "psu"]))
    assert report.coverage["power"] == "unchecked" and report.exit_code(Severity.WARNING, strict=True) == 3


def test_a_real_guest_does_not_vouch_for_its_hosts_tree():
    report = audit(importer.load([fixture("h100-busy")])).report
    for check in ("pcie-slot-limit", "pcie-switch-depth"):
        assert grade(report, check, report.gpus[0].address) == "unknown"
    assert (report.status, report.coverage["links"]) == ("ok", "partial")
