"""A fault that is seen anywhere in the window counts."""

from functools import partial

import pytest

from tests.support import grade, readings_over_time


def link_over_time(rig, device, name, values):
    setattr(device, name, values[0])
    return rig.audit(
        {4 * step: partial(setattr, device, name, value) for step, value in enumerate(values) if step}
    )


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("width", [4, 4, 4, 16, 16, 16], "critical"),
        ("width", [16, 4, 4, 4, 16, 16], "critical"),
        ("width", [16, 4, 4, 16, 4, 16], "pass"),
        ("generation", [4, 2, 2, 2, 4, 4], "critical"),
        ("generation", [1, 1, 4, 4, 4, 4], "pass"),
    ],
)
def test_a_busy_gpus_link_that_drops_for_three_samples(workstation, name, values, expected):
    gpu = workstation.gpus[0]
    check = "pcie-width" if name == "width" else "pcie-speed"
    assert grade(link_over_time(workstation, gpu, name, values), check, gpu) == expected


def test_a_drives_link_that_drops_and_recovers(workstation):
    drive = workstation.drives[0]
    assert (
        grade(link_over_time(workstation, drive, "width", [4, 1, 1, 1, 4, 4]), "pcie-width", drive)
        == "warning"
    )


def test_a_link_that_was_narrow_only_while_idle_passes(workstation):
    gpu = workstation.idle().gpus[0]
    gpu.width = 8

    def wake():
        gpu.width = None
        workstation.work()

    assert (
        grade(workstation.audit({1: None, 2: None, 3: wake, 4: None, 5: None}), "pcie-width", gpu) == "pass"
    )


def test_a_link_that_was_narrow_under_load_stays_critical_once_idle(workstation):
    workstation.gpus[0].width = 4
    report = workstation.audit({1: None, 2: None, 3: workstation.idle, 4: None, 5: None})
    assert grade(report, "pcie-width", workstation.gpus[0]) == "critical"


@pytest.mark.parametrize(("answer", "check"), [("!15", "gpu-lost"), ("!16", "gpu-driver")])
def test_a_gpu_that_the_driver_loses_for_a_moment(workstation, answer, check):
    report = readings_over_time(workstation, {0: {}, 1: {"celsius": answer}, 2: {"celsius": 60}})
    assert grade(report, check, workstation.gpus[0]) == "critical"
