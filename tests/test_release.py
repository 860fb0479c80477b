"""What must agree before packages are built. tests/rollout tests the packages themselves."""

import re

import msgspec
import pytest
from packaging.requirements import Requirement

from auditor import __version__
from tests.support import ROOT


def test_the_lock_has_each_dependency_in_a_version_that_will_do():
    locked = dict(
        re.findall(r"^(\S+)==(\S+)", (ROOT / "scripts/packages/requirements.lock").read_text(), re.M)
    )
    project = msgspec.toml.decode((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        assert locked[needed.name] in needed.specifier


@pytest.mark.parametrize("name", ["helm/dl-audit/Chart.yaml", "Containerfile", "daemonset.yaml"])
def test_the_kubernetes_files_name_this_version(name):
    text = (ROOT / "integrations" / name).read_text()
    assert set(re.findall(r"(?:ersion: |dl-audit[-:])(\d+\.\d+\.\d+)", text)) == {__version__}
