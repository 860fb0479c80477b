"""The catalogue. Each module holds one topic's checks, as pure functions of the model."""

from auditor.checks import (
    balance,
    bandwidth,
    clocks,
    compute,
    count,
    drift,
    driver,
    errors,
    fabric,
    fans,
    heat,
    links,
    log_faults,
    memory,
    memory_test,
    network,
    pairs,
    peer,
    placement,
    port_errors,
    power,
    presence,
    sizing,
    switches,
    xgmi,
    xids,
)
from auditor.checks.base import Check

# Findings of one severity are shown in this order, and within a topic in the order of its file.
_TOPICS = (
    presence, driver, power, count, links, heat, fans, clocks, switches, bandwidth, errors,
    xids, log_faults, memory, memory_test, compute, fabric, xgmi, network, port_errors, peer, pairs,
    balance, placement, sizing, drift,
)  # fmt: skip
CHECKS = {each.id: each for topic in _TOPICS for each in vars(topic).values() if isinstance(each, Check)}
