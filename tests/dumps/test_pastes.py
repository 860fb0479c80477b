"""Small inputs like those that people paste into bug reports."""

import re

import pytest

from auditor.audit.pipeline import audit
from auditor.dumps import importer
from tests.dumps.expected import assert_verdicts, rows
from tests.support import PASTES, run


@pytest.mark.parametrize("row", rows(PASTES / "EXPECTED.tsv"), ids=lambda row: row["inputs"])
def test_expected_verdicts(row):
    done = run("now", "--from", PASTES / row["inputs"])
    said = " ".join((done.stdout + done.stderr).split())
    assert row["exit"] in ("", str(done.returncode)), said
    assert re.search(row["says"], said, re.I), said
    assert not (row["never_says"] and re.search(row["never_says"], said, re.I)), said
    if done.returncode != 2:
        assert_verdicts(audit(importer.load([PASTES / row["inputs"]])).report, row)
