"""Runs the sources against a reader, and joins their claims into a Machine and its samples."""

from collections.abc import Iterable, Sequence
from functools import reduce

from auditor import wording
from auditor.facts import Fact, Gap, first, unknown
from auditor.model import conflicts, inventory, linkstate, pci
from auditor.model.claims import Claims, Kind, merge, merge_keyed
from auditor.model.driver import Card, GpuHealth, GpuState, blank
from auditor.model.host import Sensor
from auditor.model.machine import Identity, Machine
from auditor.model.window import SETTLING_SAMPLES, Checkup, KernelLog, LoadedLink, Sample, Window
from auditor.recording import AS_ROOT, Frame, Reader, Recording
from auditor.sources import (
    dmi,
    hwmon,
    ipmi,
    kernel_log,
    load,
    lspci,
    matrix,
    network,
    nvidia_proc,
    nvml,
    sysfs,
    system,
)

LSPCI, LSPCI_IN_FULL = "lspci -Dnn", "lspci -Dnnvvv"
TOPO, DMIDECODE, IPMITOOL = "nvidia-smi topo -m", "dmidecode", "ipmitool sdr elist"


def replay(recording: Recording) -> tuple[Machine, Window]:
    dumps = _read_dumps(recording.survey)
    machine = survey(Reader(recording.survey), dumps)
    machine.notes[:0] = recording.header.notes
    samples = [sample(Reader(frame), machine) for frame in recording.samples]
    checkups = [checkup(Reader(frame), machine) for frame in recording.samples if frame.of("checkup")]
    if dumps or not samples or not checkups:
        samples, checkups = _with_dumped_readings(machine, samples, checkups, dumps)
    loaded: dict[str, LoadedLink] = {}
    for end in range(SETTLING_SAMPLES, len(samples)):
        linkstate.remember_loaded(machine.links, samples[end - SETTLING_SAMPLES : end], loaded)
    return machine, Window(samples, samples, checkups, loaded, load.results(recording.survey))


def survey(reader: Reader, dumps: Sequence[Claims] = (), remembered: Sequence[Identity] = ()) -> Machine:
    """What the machine is."""
    bus = reader.guarded(lambda: sysfs.survey(reader))
    gpus = [function for function in bus.functions.values() if inventory.is_gpu(function)]
    nvidia = [gpu for gpu in gpus if gpu.vendor.maybe == pci.NVIDIA]
    bound = [gpu.address for gpu in nvidia if gpu.driver.maybe == "nvidia"]
    asleep = {gpu.address for gpu in gpus if gpu.asleep.maybe}
    # lspci and nvidia-smi wake every device, and NVIDIA's library loads a driver that is not loaded.
    leave_driver = bool(nvidia) and not bound and nvidia_proc.module_is_unloaded(reader)
    commands = {DMIDECODE: dmi.parse}
    if not asleep:
        commands[LSPCI if bus.up else LSPCI_IN_FULL] = lspci.parse
    if not asleep.intersection(bound) and not leave_driver:
        commands[TOPO] = matrix.parse
    reader.expect(*commands, IPMITOOL)

    claims = [bus, *reader.guarded(lambda: [system.survey(reader), nvidia_proc.survey(reader)])]
    others = [gpu for gpu in gpus if gpu.vendor.maybe != pci.NVIDIA]
    claims.append(
        Claims(
            "hwmon",
            cards=reader.guarded(lambda: {g.address: hwmon.gpu_card(reader, g) for g in others}),
            up=False,
        )
    )
    claims.append(nvml.unloaded() if leave_driver else nvml.survey(reader, bound, asleep.intersection(bound)))
    for command, parse in commands.items():
        output = reader.output(command)
        claims.append(parse(output.maybe) if output.maybe else _silent(command, output))
    conflicts.refuse_other_machines([_join(claims), *dumps] if bus.up else dumps)

    joined = _join([*claims, *dumps])
    _add_gpus_known_otherwise(joined, dumps, remembered)
    sources = {c.source: False for c in claims if c.source in ("sysfs", "nvml")} if not dumps else {}
    sources |= {c.source: True for c in (*claims, *dumps) if c.up}
    machine = Machine(
        joined,
        sources,
        [wording.cut_short(c.origin) for c in dumps if c.cut_short],
    )
    machine.notes, machine.surveyed = list(dict.fromkeys(machine.notes)), reader.frame.t
    return machine


def _silent(command: str, output: Fact[str]) -> Claims:
    claims = Claims(command.split()[0], up=False)
    if output.gap in (None, Gap.NOT_RECORDED):
        return claims
    if command == TOPO:
        claims.matrix = output  # type: ignore[assignment]
    elif command == DMIDECODE:
        claims.host = dmi.silent(output)
    return claims


def _read_dumps(frame: Frame) -> list[Claims]:
    entries = [entry for entry in frame.of("dump") if entry.value]
    if not entries:
        return []
    from auditor.sources.formats import FORMATS  # A live audit need not load the parsers of dumps.

    dumps = []
    for name, dump_format in FORMATS.items():
        for entry in entries:
            if entry.key.partition(" ")[0] == name:
                dumps.append(claims := dump_format.parse(entry.value))
                claims.origin = entry.detail or entry.key
    return dumps


def _join(claims: Sequence[Claims]) -> Claims:
    hosts, drivers = [c.host for c in claims if c.host], [c.driver for c in claims if c.driver]
    return Claims(
        "all",
        origin="the recorded machine",
        functions=merge_keyed(c.functions for c in claims),
        cards=merge_keyed(c.cards for c in claims),
        host=reduce(merge, hosts) if hosts else None,
        driver=reduce(merge, drivers) if drivers else None,
        matrix=first(*(c.matrix for c in claims)),
        complete=frozenset().union(*(c.complete for c in claims)),
    )


def _add_gpus_known_otherwise(
    joined: Claims, dumps: Sequence[Claims], remembered: Sequence[Identity]
) -> None:
    """GPUs that are known by index alone, by a line of the log, or from the daemon's memory."""
    numbered = {key: joined.cards.pop(key) for key in list(joined.cards) if key.startswith("GPU")}
    nvidia = {a for a, f in joined.functions.items() if f.vendor.maybe == pci.NVIDIA and inventory.is_gpu(f)}
    addresses = sorted(nvidia | joined.cards.keys(), key=pci.address_order)
    if not addresses:
        joined.cards |= numbered
    elif len(addresses) == len(numbered):
        joined.cards = merge_keyed([joined.cards, dict(zip(addresses, numbered.values(), strict=True))])
    for log in filter(None, (dump.checkup.log.maybe for dump in dumps if dump.checkup)):
        logged = (
            {xid.address for xid in log.xids if not xid.from_switch}
            if Kind.GPU not in joined.complete
            else set()
        )
        for address in (logged | log.fallen.keys()) - joined.functions.keys():
            joined.cards.setdefault(address, Card())
    for identity in remembered:
        card = joined.cards.get(identity.address)
        if identity.address in nvidia and not (card and card.uuid.known):
            card = joined.cards.setdefault(identity.address, Card())
            for field in ("index", "name", "uuid", "serial"):
                if not getattr(card, field).known and (value := getattr(identity, field)) is not None:
                    setattr(card, field, Fact(value, "history", f"{identity.address} {field}"))


def sample(reader: Reader, machine: Machine) -> Sample:
    """How the machine runs at this moment."""
    asleep = reader.guarded(lambda: sysfs.sleepers(reader, machine))
    gpus = nvml.states(reader, machine, asleep)

    def read_files() -> Sample:
        for gpu in machine.gpus:
            if not gpu.is_nvidia:
                state = (
                    blank(GpuState, sysfs.ASLEEP)
                    if gpu.subject in asleep
                    else hwmon.gpu_state(reader, gpu.subject)
                )
                gpus[gpu.subject] = state or blank(GpuState, hwmon.NOT_GIVEN)
        return Sample(reader.frame.t, sysfs.link_states(reader, machine, asleep), gpus)

    return reader.guarded(read_files)


def checkup(reader: Reader, machine: Machine) -> Checkup:
    """The counters, ports, sensors and log, which are read less often."""
    reader.entry("checkup", "")
    asleep = reader.guarded(lambda: sysfs.sleepers(reader, machine))
    gpus = nvml.healths(reader, machine, asleep)
    bmc = reader.output(IPMITOOL).map(ipmi.sensors)

    def read_files() -> Checkup:
        for gpu in machine.gpus:
            if not gpu.is_nvidia:
                gpus[gpu.subject] = health = blank(GpuHealth, hwmon.NOT_GIVEN)
                if gpu.subject not in asleep:
                    health.manual_fans = hwmon.fan_is_manual(reader, gpu.subject)
        functions = [function for nic in machine.nics for function in nic.functions]
        ports = {f.address: network.ports(reader, f"{sysfs.DEVICES}/{f.address}") for f in functions}
        sensors = _together([bmc, Fact(tuple(hwmon.chassis(reader)), "hwmon", "sensors")])
        return Checkup(
            reader.frame.t, sysfs.error_counts(reader, machine), gpus, ports, sensors, _log(reader)
        )

    return reader.guarded(read_files)


def _log(reader: Reader) -> Fact[KernelLog]:
    entry = reader.entry("log", "dev/kmsg")
    if entry.error is None:
        return Fact(kernel_log.read(entry.value), "kernel-log", "/dev/kmsg")
    if entry.error is Gap.NOT_RECORDED:
        return Checkup().log
    return unknown(entry.error, "The kernel log could not be read.", AS_ROOT)


def _together(sensors: Iterable[Fact[tuple[Sensor, ...]]]) -> Fact[tuple[Sensor, ...]]:
    facts = list(sensors)
    if found := tuple(sensor for fact in facts for sensor in fact.maybe or ()):
        return Fact(found, found[0].source, "sensors")
    return first(*(fact for fact in facts if not fact.known), Checkup().sensors)


def _with_dumped_readings(
    machine: Machine, samples: list[Sample], checkups: list[Checkup], dumps: Sequence[Claims]
) -> tuple[list[Sample], list[Checkup]]:
    dumped = [sample for dump in dumps for sample in dump.samples]
    links, states = (
        merge_keyed(sample.links for sample in dumped),
        [sample.gpus for sample in dumped if sample.gpus],
    )
    # What a later dump leaves out, an earlier one may have said.
    for position in range(1, len(states)):
        states[position] = merge_keyed([states[position], states[position - 1]])
    if len(samples) > 1:
        samples = [
            Sample(s.time, merge_keyed([s.links, links]), merge_keyed([s.gpus, *states[-1:]]), not states)
            for s in samples
        ]
    else:
        own = samples[0] if samples else Sample()
        links = merge_keyed([own.links, links])
        samples = [
            Sample(own.time, links, merge_keyed([own.gpus, gpus]), not states) for gpus in states or [{}]
        ]

    checkups = checkups or [Checkup()]
    latest, others = checkups[-1], [dump.checkup for dump in dumps if dump.checkup]
    by_index = {f"GPU{gpu.card.index.maybe}": gpu.subject for gpu in machine.gpus}
    tables = [{by_index.get(key, key): health for key, health in other.gpus.items()} for other in others]
    latest.gpus = merge_keyed([latest.gpus, *tables])
    latest.sensors = _together(each.sensors for each in (latest, *others))
    if logs := [each.log.maybe for each in (latest, *others) if each.log.maybe]:
        latest.log = Fact(reduce(KernelLog.joined, logs), "kernel-log", "log")
    return samples, checkups
