"""The GPUs' memory: ECC errors, remapped rows and retired pages."""

from auditor import wording
from auditor.checks.base import Case, Input, check, gpus_with
from auditor.checks.symptoms import Aspect, Reach, symptoms
from auditor.checks.verdict import (
    CRITICAL,
    INFO,
    WARNING,
    Verdict,
    failed,
    passed,
)
from auditor.facts import Gap, require
from auditor.model.parts import Part
from auditor.model.vendor import Feature


@check(
    "gpu-memory-errors",
    CRITICAL,
    each=gpus_with(Feature.MEMORY_ERRORS),
    reads=Input.CHECKUP,
    explains=symptoms(Reach.SAME_SUBJECT, "gpu-xid", aspect=Aspect.GPU_MEMORY),
)
def memory_errors(gpu: Part, case: Case) -> Verdict | None:
    """A GPU has had uncorrectable ECC errors in this boot, a row remap has failed, or its SRAM is past its
    limit of errors. A pending remap or page retirement, or a storm of corrected errors, is a warning. A remap
    that is pending only for corrected errors is info: no data was lost.

    Cost: jobs crash, or train on corrupted numbers.
    Remedy: drain the GPU and reset it; have it replaced if a remap failed or the errors return.
    Benign when: one error was contained, and the row is remapped after a reset.
    """
    health = case.window.health(gpu.subject)
    remap, errors = health.remap.maybe, health.uncorrected_errors
    reset = f"Drain the GPU, run `dl-audit pause 300`, and reset it with `{gpu.reset_command}`."
    if remap and remap.failed:
        return failed(
            f"{gpu.where} could not remap a bad memory row.",
            "Drain the GPU and have it replaced.",
            health.remap,
            brief=f"{gpu.label} failed to remap a row",
        )
    if health.sram_worn_out.maybe:
        return failed(
            f"{gpu.where} has passed its limit of SRAM errors.",
            "Drain the GPU and have it replaced.",
            health.sram_worn_out,
            brief=f"{gpu.label} is past its SRAM limit",
        )
    if errors.maybe:
        message = (
            f"{gpu.where} has had {wording.count(errors.value, 'uncorrectable ECC error')} in this boot."
        )
        return failed(
            message,
            f"{reset} Have it replaced if they return.",
            errors,
            brief=f"{gpu.label} has {wording.count(errors.value, 'ECC error')}",
        )
    rate = case.window.rate(lambda checkup: checkup.health(gpu.subject).corrected_errors.maybe)
    if rate and rate > case.limits.corrected_errors_per_minute:
        message = f"{gpu.where} corrects at least {rate:.0f} memory errors a minute."
        return failed(
            message,
            "Plan to have it replaced: its memory is degrading.",
            health.corrected_errors,
            brief=f"{gpu.label} has an ECC error storm",
            severity=WARNING,
        )
    if (remap and remap.pending) or health.retirement_pending.maybe:
        precaution = remap is not None and remap.correctable > 0 and not remap.uncorrectable
        message = (
            f"{gpu.where} has {'weak' if precaution else 'bad'} memory that stays in use until the GPU is "
            "reset."
        )
        return failed(
            message,
            reset,
            health.remap,
            health.retirement_pending,
            brief=f"{gpu.label} needs a reset to remap",
            severity=INFO if precaution else WARNING,
        )
    if health.remap.gap is not Gap.UNSUPPORTED and not health.retirement_pending.known and errors.known:
        require(health.remap)
    if errors.gap is Gap.UNSUPPORTED:
        return None  # It has no ECC, or has it turned off.
    return passed(f"{errors.value} uncorrectable errors, and no remap pending.")
