"""What each of the load's tests measured, unjudged. Recordings store these. Speeds are in GB/s."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, le=1 << 60)]
Amount = Annotated[float, Meta(ge=0, le=1e30)]
ASSORTED = "assorted"  # Stands for a multiprocessor's checksums beyond its first few.


class Copy(Struct, frozen=True):
    """Copies from and to the host's pinned memory."""

    to_gpu: Amount
    from_gpu: Amount


class Compute(Struct):
    kernel: str = ""
    # For each multiprocessor, how many blocks gave each checksum.
    answers: dict[str, dict[str, Count]] = {}
    operations: Amount = 0.0
    seconds: Amount = 0.0
    error: str = ""

    @property
    def teraflops(self) -> float | None:
        return self.operations / self.seconds / 1e12 if self.seconds else None


class MemoryTest(Struct):
    bytes: Count = 0
    patterns: Count = 0
    # Of the pattern that fared worst, counted in words of 16 bytes.
    wrong_bytes: Count = 0
    wrong_offset: Count = 0
    wrong_bits: Count = 0
    write_speed: Amount = 0.0
    read_speed: Amount = 0.0
    bus_bits: Count = 0
    kilohertz: Count = 0
    error: str = ""

    @property
    def speed(self) -> float:
        """The faster way. ECC slows the writes of some sound cards, and a slow memory is slow both ways."""
        return max(self.write_speed, self.read_speed)

    @property
    def peak(self) -> float | None:
        return self.bus_bits / 8 * 2 * self.kilohertz / 1e6 or None


class PeerCopy(Struct):
    has_access: bool = True
    bytes: Count = 0
    wrong_bytes: Count = 0
    speed: Amount = 0.0
    hung: bool = False
    error: str = ""

    @property
    def is_intact(self) -> bool:
        return bool(self.bytes) and not self.wrong_bytes


class LoadResult(Struct):
    """One GPU's. A test that was not reached is None."""

    alone: Copy | None = None
    together: Copy | None = None
    compute: Compute | None = None
    memory: MemoryTest | None = None
    peers: dict[str, PeerCopy] = {}  # By the receiver's address.
    heated_seconds: Amount = 0.0
    heated_from: Amount | None = None  # On the samples' clock.
    skipped: str = ""
    stopped: str = ""

    @property
    def why_untested(self) -> str:
        return self.skipped or self.stopped or "the recording does not hold this test"
