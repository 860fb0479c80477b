"""Writes fixtures/qemu-guest.jsonl.gz. Run it from the checkout: python -m tests.qemu.make_fixture"""

from pathlib import Path
from tempfile import TemporaryDirectory

from auditor import recording
from tests.qemu.guest import boot
from tests.support import fixture

if __name__ == "__main__":
    with TemporaryDirectory() as folder, boot(Path(folder)) as guest:
        made = guest.record()
    made.header.description = "a QEMU guest whose GPUs are stand-ins."
    fixture("qemu-guest").write_bytes(recording.encode(made, compress=True))
