import pytest
from hypothesis import HealthCheck, settings

from tests.rig import models

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def hgx(tmp_path):
    return models.hgx(tmp_path / "hgx", cores=24)


@pytest.fixture
def workstation(tmp_path):
    return models.workstation(tmp_path / "workstation")


@pytest.fixture
def guest(tmp_path):
    return models.guest(tmp_path / "guest")
