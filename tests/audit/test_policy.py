"""The configuration file."""

import pytest

from auditor.audit import policy
from auditor.audit.pipeline import audit
from auditor.dumps import importer
from auditor.errors import InputError
from tests.support import alarms, fixture, run

UPLINK, HOT_GPU = "0000:19:00.0", "0000:34:00.0"
CONFIG = """\
disabled = ["nic-port"]

[thresholds]
outlier_celsius = 30

[severities]
thermal-throttle = "critical"

[[waivers]]
check = "pcie-width"
device = "nvme7"
reason = "The bay is wired x2."
expires = 2999-01-01
"""
EXPECTED = {
    ("pcie-width", UPLINK, "critical"),
    ("thermal-throttle", HOT_GPU, "critical"),
    ("gpu-hot", HOT_GPU, "warning"),
}


def report_under(text, folder):
    (folder / "config.toml").write_bytes(text.encode())
    return audit(importer.load([fixture("hgx-faulty")]), policy.load(folder / "config.toml")).report


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG,
        "\ufeff" + CONFIG.replace("\n", "\r\n"),
        f"```toml\n{CONFIG}```\n",
        "ops@node7:~$ cat config.toml\n"
        + CONFIG.replace("[thresholds]", "\x1b[1m[thresholds]\x1b[0m")
        + "ops@node7:~$ ",
        CONFIG.replace("\n", "\n\t"),
        CONFIG.replace("2999-01-01", '"2999-01-01"'),
    ],
)
def test_thresholds_severities_disabled_checks_and_waivers(saved, tmp_path):
    report = report_under(saved, tmp_path)
    assert alarms(report) == EXPECTED
    assert [(r.subject, r.waiver_reason) for r in report.results if r.waived] == [
        ("0000:43:00.0", "The bay is wired x2.")
    ]


@pytest.mark.parametrize(
    ("check", "lines", "waived"),
    [
        ("gpu-hot", "", True),
        ("gpu-hot", 'device = "34:00.0"', True),
        ("gpu-hot", 'device = "GPU 5"', True),
        ("gpu-hot", 'device = "GPU 4"', False),
        ("gpu-hot", "expires = 2020-01-01", False),
        ("pcie-width", 'device = "GPU 2"', False),  # Its NIC and drive suffer too.
    ],
)
def test_what_a_waiver_covers(check, lines, waived, tmp_path):
    report = report_under(f'[[waivers]]\ncheck = "{check}"\nreason = "known"\n{lines}', tmp_path)
    assert any(result.waived for result in report.results) == waived


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[thresholds]\nhot_celcius = 85", "hot_celcius"),
        ("[thresholds]\nhot_celsius = 8000", "hot_celsius"),
        ("[threshold]", "threshold"),
        ('disabled = ["gpu-hott"]', "`gpu-hott`; did you mean `gpu-hot`"),
        ('[severities]\ngpu-hot = "fatal"', "fatal"),
        ('[[waivers]]\ncheck = "gpu-hot"', "reason"),
        ("disabled = [\n\n?", "line 3"),
    ],
)
def test_a_mistake_is_named(text, named, tmp_path):
    with pytest.raises(InputError, match=named):
        report_under(text, tmp_path)


def test_waived_findings_do_not_fail_the_audit_and_are_shown(tmp_path):
    checks = ("gpu-hot", "thermal-throttle", "fan-curve")
    (tmp_path / "c.toml").write_text(
        "".join(f'[[waivers]]\ncheck = "{c}"\nreason = "summer"\n' for c in checks)
    )
    done = run("now", "--from", fixture("workstation-throttling"), "--config", tmp_path / "c.toml")
    assert done.returncode == 0 and "Waived: summer" in done.stdout
