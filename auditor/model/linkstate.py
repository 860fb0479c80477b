"""How a link runs against how it could, from the samples at hand."""

from collections.abc import Sequence

from auditor.facts import Fact, Gap, first, unknown
from auditor.model import pci
from auditor.model.parts import INVENTED, Link, Part
from auditor.model.window import SETTLING_SAMPLES, LoadedLink, Running, Sample, Window

IDLE = unknown(
    Gap.UNSUPPORTED,
    "An idle GPU slows its link to save power, and this one was not seen awake.",
    "Run `dl-audit now --load 30`, or audit during a job.",
)


def running(link: Link, window: Window) -> Running:
    if link.subject not in window.running:
        window.running[link.subject] = _running(link, window.samples)
    return window.running[link.subject]


def _running(link: Link, samples: Sequence[Sample]) -> Running:
    if link.invented:
        return Running(INVENTED, INVENTED)
    gpu, address = link.gpu, link.subject
    widths, generations, wakefulness = [], [], []
    for sample in samples[-SETTLING_SAMPLES:]:
        if on_bus := sample.links.get(address):
            widths.append(on_bus.width)
            generations.append(on_bus.generation)
        if gpu and (state := sample.gpus.get(gpu.subject)):
            widths.append(state.width)
            generations.append(state.generation)
            wakefulness.append(state.awake if sample.simultaneous or state.generation.known else None)
    awake = None
    if any(seen is not None for seen in wakefulness):
        awake = all(wakefulness) if samples[-1].simultaneous else any(wakefulness)
    return Running(_best(widths), _best(generations), awake)


def _best(readings: list[Fact[int]]) -> Fact[int]:
    best = None
    for reading in readings:
        if reading.maybe is not None and (best is None or reading.maybe > best.value):
            best = reading
    return first(*readings, pci.NO_LINK) if best is None else best


def lower(a: Fact[int], b: Fact[int]) -> Fact[int]:
    """The smaller of two limits; unknown if either is."""
    if a.maybe is None or b.maybe is None:
        return a if a.maybe is None else b
    return a if a.maybe <= b.maybe else b


def expected_width(link: Link, now: Running) -> Fact[int]:
    if link.is_chipset_uplink:
        return now.width
    expected = lower(link.device_width, link.port_width)
    # With the far end unseen, a device that runs at its own maximum still shows what the link supports.
    at_maximum = now.width.known and now.width.maybe == link.device_width.maybe
    return link.device_width if not expected.known and at_maximum else expected


def expected_generation(link: Link, now: Running) -> Fact[int]:
    expected = lower(link.device_generation, link.port_generation)
    if expected.known:
        return expected
    if link.gpu and link.gpu.card.system_generation.known:
        return link.gpu.card.system_generation
    at_maximum = now.generation.known and now.generation.maybe == link.device_generation.maybe
    return link.device_generation if at_maximum else expected


def working_generation(link: Link, now: Running, window: Window) -> Fact[int]:
    """The generation that the link carries work at. An idle GPU's reading says nothing, unless it is full."""
    if link.gpu is None or now.awake:
        return now.generation
    if now.generation.known and now.generation.value >= (expected_generation(link, now).maybe or 99):
        return now.generation
    if remembered := window.loaded_links.get(link.subject):
        return Fact(remembered.generation, "history", f"{link.subject} generation when last awake")
    return IDLE if now.generation.known else now.generation


def remember_loaded(links: Sequence[Link], samples: Sequence[Sample], loaded: dict[str, LoadedLink]) -> None:
    """Note each GPU link that has run awake through the latest samples."""
    for link in links:
        if link.gpu is None:
            continue
        now, before = _running(link, samples), loaded.get(link.subject)
        generation, width = now.generation.maybe, now.width.maybe
        settled = now.awake and len(samples) >= SETTLING_SAMPLES
        if generation and width and (settled or (before and generation > before.generation)):
            loaded[link.subject] = LoadedLink(generation, width)


def carrying(link: Link, window: Window) -> tuple[int, int] | None:
    """The generation and width that work would get, taking an idle GPU to wake to full speed."""
    now = running(link, window)
    generation = working_generation(link, now, window).maybe
    if generation is None and link.gpu:
        generation = first(expected_generation(link, now), link.device_generation).maybe
    return (generation, now.width.value) if generation and now.width.known else None


def bottleneck(part: Part, window: Window) -> tuple[int, int] | None:
    """The slowest hop between a part and its CPU, of those that can be read."""
    hops = [hop for link in part.links if not link.virtual and (hop := carrying(link, window))]
    return min(hops, key=lambda hop: round(pci.bandwidth(*hop), 1), default=None)
