"""The fixtures, units and dashboards that ship with the package."""

from pathlib import Path


def folder(name: str) -> Path:
    """A wheel carries these inside the package; a checkout has them at its top."""
    package = Path(__file__).parent.parent
    installed = package / "data" / name
    return installed if installed.is_dir() else package.parent / name
