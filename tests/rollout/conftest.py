import subprocess
import tarfile

import pytest

from tests.rollout.roots import built, call


@pytest.fixture(scope="session")
def debian(tmp_path_factory):
    """Debian 12 with systemd, and with no Python."""
    root = tmp_path_factory.mktemp("debian")
    call("debootstrap", "--variant=minbase", "--include=systemd-sysv,dbus,curl", "bookworm", root)
    root.chmod(0o755)
    assert not list(root.glob("usr/bin/python*"))
    return root


@pytest.fixture
def root(debian, tmp_path):
    call("cp", "-a", debian, tmp_path / "debian")
    yield tmp_path / "debian"
    subprocess.run(["rm", "-rf", "--one-file-system", tmp_path / "debian"], check=True)


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    """The tarball, unpacked where a shell would stumble."""
    folder = tmp_path_factory.mktemp("tarball") / "my tools"
    with tarfile.open(built("tar.gz")) as archive:
        archive.extractall(folder, filter="tar")
    return folder / "dl-audit"
