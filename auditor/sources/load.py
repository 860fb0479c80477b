"""What the load test measured."""

import msgspec

from auditor.model.load import LoadResult
from auditor.recording import Frame


def results(frame: Frame) -> dict[str, LoadResult]:
    found = {}
    for entry in frame.of("load"):
        try:
            found[entry.key] = msgspec.convert(entry.value, LoadResult)
        except msgspec.ValidationError:
            found[entry.key] = LoadResult(skipped="its recorded result is damaged")
    return found
