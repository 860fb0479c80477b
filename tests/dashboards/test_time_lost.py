"""The fleet's time lost to throttling, from the counter through its recording rule, in promtool."""

import pytest

from tests.dashboards.test_panels import PANELS
from tests.rig.monitoring import assert_one_sample, filled, input_series

ROWS = filled(PANELS["fleet", "Time lost to throttling"]["targets"][0], ".+", seconds=20 * 60)
GPU = 'dl_audit_gpu_info{address="a",index="0"}'


def assert_shown(folder, series, expression, labels, value):
    inputs = [input_series(name, values, "gpus", "gpu-01") for name, values in series.items()]
    assert_one_sample(folder, inputs, 30, expression, labels, value)


def node(reason, counter):
    name = f'dl_audit_gpu_throttled_seconds_total{{address="a",reason="{reason}"}}'
    return {"dl_audit_status": "0x30", GPU: "1x30", name: counter}


@pytest.mark.parametrize(
    ("counter", "seconds"),
    [
        pytest.param("0x19 5x10", 5, id="once, between two scrapes"),
        pytest.param("0x19 5 5 10 10 15x6", 15, id="flickering"),
        pytest.param("100x19 107x10", 7, id="before the range too"),
        pytest.param("0x14 9x4 0x4 4x5", 13, id="on both sides of a restart"),
    ],
)
def test_every_second_in_the_range_counts(tmp_path, counter, seconds):
    lost = f"round(sum by (gpu) ({ROWS}))"
    assert_shown(tmp_path, node("thermal", counter), lost, '{gpu="GPU 0"}', seconds)


@pytest.mark.parametrize(
    ("series", "text"),
    [
        pytest.param(node("thermal", "0x30"), "None", id="never"),
        pytest.param(node("thermal", "0x3 5x26"), "None", id="before the range"),
        pytest.param(node("power_cap", "0+60x30"), "None", id="at the power cap"),
        pytest.param({"dl_audit_status": "0x30"}, "No data", id="nothing is recorded"),
    ],
)
def test_an_empty_table(tmp_path, series, text):
    assert_shown(tmp_path, series, f"group by (instance) ({ROWS})", f'{{instance="{text}"}}', 1)
