"""Which GPUs a scheduler has granted, and how a job is shown only one of them."""

from collections.abc import Iterator, Mapping

from auditor.errors import InputError
from auditor.model.machine import Machine
from auditor.model.parts import Part


def refuse_if_not_granted(machine: Machine, gpu: Part, environment: Mapping[str, str]) -> None:
    if gpu.function.responds.maybe is False:
        raise InputError(f"{gpu.where} has fallen off the bus, so no job could use it")
    if gpu.vendor.source and not gpu.card.fault.known and any(each.card.uuid.known for each in machine.gpus):
        raise InputError(f"the driver does not show {gpu.where} to this process, so no job could use it")
    granted = _siblings(machine, gpu)
    # Each variable picks from what the one before it left.
    for names in gpu.vendor.device_variables:
        if not (variable := next((name for name in names if name in environment), None)):
            continue
        listed = environment[variable]
        granted = list(_named(listed, granted))
        if gpu in granted:
            continue
        if "mig-" in listed.lower() or ("gpu-" in listed.lower() and not gpu.card.uuid.known):
            raise InputError(f"there is no telling whether {variable}={listed} grants {gpu.label}")
        raise InputError(f"{gpu.label} is outside {variable}={listed}, so it may be another job's")


def _siblings(machine: Machine, gpu: Part) -> list[Part]:
    """The GPUs that its runtime counts, in the order of the bus."""
    theirs = [each for each in machine.driven_gpus if each.vendor is gpu.vendor]
    return [each for each in theirs if each.card.index.known] or theirs


def _named(listed: str, gpus: list[Part]) -> Iterator[Part]:
    """The runtimes stop at the first entry that names no one GPU, such as -1."""
    for entry in (each.strip().lower() for each in listed.split(",")):
        matches = [
            gpu
            for position, gpu in enumerate(gpus)
            if entry == str(position)
            or (entry.startswith("gpu-") and (gpu.card.uuid.maybe or "").lower().startswith(entry))
        ]
        if len(matches) != 1:
            return
        yield matches[0]


def only(machine: Machine, gpu: Part, environment: Mapping[str, str], notes: list[str]) -> dict[str, str]:
    """The variables that hide the other GPUs."""
    if not gpu.vendor.device_variables or gpu.passed_through:
        notes.append(f"No variable is known to select {gpu.label}, so the job sees the GPUs that you do.")
        return {}
    (variable,), *later = gpu.vendor.device_variables
    # What a later variable counts in is now this one GPU.
    first_of_those = {name: "0" for names in later for name in names if name in environment}
    if gpu.card.uuid.known:
        return {variable: gpu.card.uuid.value, **first_of_those}
    notes.append(f"The UUID of {gpu.label} is unknown, so it is named by its place on the bus.")
    place = sum(each.subject < gpu.subject for each in _siblings(machine, gpu))
    return {variable: str(place), **dict(gpu.vendor.bus_order), **first_of_those}
