import os

import pytest
from hypothesis import HealthCheck, settings

from tests.rig import models
from tests.support import CORPUS

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    if os.environ.get("DL_AUDIT_CORPUS") and not CORPUS.is_dir():
        raise pytest.UsageError(f"DL_AUDIT_CORPUS names {CORPUS}, which is no folder")


def pytest_terminal_summary(terminalreporter):
    """A clean clone has no corpus, so this cannot fail the run. It must not go unnoticed either."""
    if not CORPUS.is_dir():
        terminalreporter.section("NOT TESTED ON REAL DUMPS", red=True, bold=True)
        terminalreporter.line(f"There is no corpus in {CORPUS}. Name one with DL_AUDIT_CORPUS.")


@pytest.fixture
def hgx(tmp_path):
    return models.hgx(tmp_path / "hgx", cores=24)


@pytest.fixture
def workstation(tmp_path):
    return models.workstation(tmp_path / "workstation")


@pytest.fixture
def guest(tmp_path):
    return models.guest(tmp_path / "guest")
