"""A fault ends only on evidence that it ended."""

import pytest

from auditor.audit.policy import Policy, Waiver
from auditor.daemon.amendments import Clear, Forget, amend
from auditor.errors import InputError
from tests.rig.devices import xid_line
from tests.rig.watch import Watch
from tests.support import alarms, finding, grade

HOT = {"celsius": 90, "reasons": 0x48, "fan0": 100}


@pytest.fixture
def watch(workstation):
    with Watch(workstation) as started:
        assert started.run().status == "ok"
        yield started


def test_an_xid_outlasts_the_log_and_a_restart_and_ends_with_the_boot(watch):
    rig = watch.rig
    rig.log.append(xid_line(rig.gpus[1], 48))
    since = finding(watch.run(), "gpu-xid").since
    rig.log.pop()
    for report in (watch.run(), watch.restart().run()):
        found = finding(report, "gpu-xid")
        assert (report.status, found.standing, found.since) == ("critical", True, since)
    assert watch.reboot().run().status == "ok"


def test_an_uncorrectable_error_outlasts_a_restart(watch):
    watch.rig.gpus[0].uncorrectable = 1
    watch.run()
    assert watch.restart().run(10, apart=600).status == "critical"
    watch.rig.gpus[0].uncorrectable = 0
    assert watch.reboot().run().status == "ok"


def test_throttling_outlasts_idling_blindness_and_a_boot(watch):
    rig, gpu = watch.rig, watch.rig.gpus[2]
    gpu.nvml |= HOT
    watch.run()
    rig.idle()
    assert watch.run(20).status == "critical"
    rig.driver["init"] = "!999"
    assert watch.restart().run().status == "critical"
    rig.driver["init"] = 0
    assert "dl-audit now --load" in finding(watch.reboot().run(), "thermal-throttle").message
    rig.work()
    assert watch.run(10).status == "ok"


def test_a_gpu_must_run_cool_for_as_long_as_it_took_to_get_hot(watch):
    watch.run(5, apart=20)
    watch.rig.gpus[2].nvml |= HOT
    watch.run(1), watch.rig.idle(), watch.run(), watch.rig.work()
    assert watch.run(5, apart=20).status == "critical"
    assert watch.run(3, apart=20).status == "ok"


def test_throttling_that_ends_under_the_same_load_ends_at_once(watch):
    watch.run(5, apart=200)
    watch.rig.gpus[2].nvml |= HOT
    watch.run(), watch.rig.work()
    assert watch.run(3).status == "ok"


def test_a_fault_that_began_without_load_needs_none_to_end(watch):
    gpu = watch.rig.idle().gpus[0]
    watch.run()
    gpu.nvml["reasons"] = 0x88
    assert watch.run().status == "critical"
    gpu.nvml["reasons"] = 1
    assert watch.run().status == "ok"


def test_a_stalled_fan_ends_when_it_turns_and_not_when_its_card_cools(watch):
    gpu = watch.rig.gpus[0]
    gpu.nvml |= {"celsius": 77, "fan0": 0}
    watch.run()
    gpu.nvml["celsius"] = 50
    assert grade(watch.run(), "fan-stalled", gpu) == "critical"
    gpu.nvml |= {"celsius": 76, "fan0": 70}
    assert grade(watch.run(), "fan-stalled", gpu) == "unknown"


def test_a_narrow_link_stays_critical_while_its_gpu_idles(watch):
    watch.rig.gpus[0].width = 4
    watch.run()
    seen = len(watch.statuses)
    watch.rig.idle(), watch.run(), watch.restart().run()
    assert set(watch.statuses[seen:]) == {"critical"}
    watch.rig.gpus[0].width = None
    assert watch.run().status == "ok"


def test_a_storm_of_errors_ends_after_a_quiet_minute_under_load(watch):
    gpu = watch.rig.gpus[0]
    gpu.nvml["replays"] = 500
    assert watch.run().status == "warning"
    assert watch.restart().run().status == "warning"
    watch.rig.idle()
    assert watch.run(10, apart=20).status == "warning"
    watch.rig.work()
    assert watch.run(10, apart=20).status == "ok"


def test_a_failed_fan_outlasts_its_sensor_and_a_blind_boot(watch):
    rig, sound = watch.rig, list(watch.rig.sensors)
    rig.sensors[1] = "FAN2 | 42h | lnr | 29.2 | 0 RPM"
    watch.run(survey=True)
    del rig.sensors[1]
    assert watch.run(survey=True).status == "critical"
    rig.privileged = False
    assert watch.reboot().run().status == "critical"
    rig.privileged, rig.sensors = True, sound
    assert watch.run(survey=True).status == "ok"


def test_a_gpu_that_gets_worse_keeps_its_findings_and_a_new_card_has_none(watch):
    rig, gpu = watch.rig, watch.rig.gpus[2]
    gpu.nvml |= HOT
    watch.run()
    gpu.fallen = True
    assert {"gpu-lost", "thermal-throttle"} <= {check for check, *_ in alarms(watch.run())}
    gpu.fallen, gpu.nvml["uuid"] = False, "GPU-new"
    rig.idle()
    assert watch.reboot().run().status == "ok"


def test_a_waiver_or_disabling_its_check_covers_a_standing_finding(watch):
    watch.rig.gpus[0].nvml["reasons"] = 0x88
    watch.run(), watch.rig.idle()
    for policy, status in (
        (Policy(waivers=[Waiver("power-brake", "known")]), "ok"),
        (Policy(), "critical"),
        (Policy(disabled=["power-brake"]), "ok"),
    ):
        watch.policy = policy
        assert watch.restart().run().status == status


def test_a_cleared_xid_stays_cleared_and_a_new_one_counts(watch):
    rig = watch.rig
    rig.log.append(xid_line(rig.gpus[1], 119))
    watch.run()
    assert (
        amend(Clear("gpu-xid", "GPU 1"), watch.state, watch.audit)
        == f"Cleared gpu-xid on {rig.gpus[1].address}."
    )
    assert watch.run(1).status == watch.restart().run().status == "ok"
    rig.log.append(xid_line(rig.gpus[1], 119))
    assert watch.run().status == "critical"


def test_a_cleared_uncorrectable_error_stays_cleared_and_a_new_one_counts(watch):
    for total in (1, 2):
        watch.rig.gpus[0].uncorrectable = total
        assert watch.run().status == "critical"
        amend(Clear("pcie-errors"), watch.state, watch.audit)
        assert watch.run().status == "ok"


@pytest.mark.parametrize(
    ("amendment", "cause"),
    [
        (Clear("pcie-width"), "fails at this moment"),
        (Clear("pcie-width", "3"), "only on 0000:09:00.0"),
        (Clear("gpu-xid"), "no finding"),
        (Forget("0"), "still in the machine"),
        (Forget("ff:00.0"), "no card"),
    ],
)
def test_what_cannot_be_cleared_or_forgotten_is_refused(watch, amendment, cause):
    watch.rig.gpus[0].width = 4
    watch.run()
    with pytest.raises(InputError, match=cause):
        amend(amendment, watch.state, watch.audit)
    assert watch.run(1).status == "critical"


def test_a_brake_stays_critical_as_work_resumes_and_while_it_flickers(watch):
    gpu = watch.rig.gpus[0]
    gpu.nvml["reasons"] = 0x88
    watch.run(), watch.rig.idle(), watch.run(), watch.rig.work()
    seen = len(watch.statuses)
    for reasons in (0x88, 4, 4) * 4:
        gpu.nvml["reasons"] = reasons
        watch.run(1)
    assert set(watch.statuses[seen:]) == {"critical"}
