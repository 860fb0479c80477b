"""Writes the Grafana dashboards.

Run it from the checkout: python -m scripts.make_dashboards
"""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from auditor.checks.thresholds import Thresholds
from auditor.model.machine import PATH_CLASSES
from auditor.render.metrics import STATUS_CODES

FOLDER = Path(__file__).parent.parent / "dashboards"
SOURCE = common.DataSourceRef("prometheus", "${datasource}")
FLEET_UID, NODE_UID = "dl-audit-fleet", "dl-audit-node"
NODES, NODE = 'instance=~"$node"', 'instance="$node"'
HOT_CELSIUS = Thresholds().hot_celsius
COLOURS = {"ok": "green", "unknown": "purple", "warning": "orange", "critical": "red"}
GPU_COLUMNS = {"index": "GPU", "slot": "Slot", "address": "Address"}
GPU_LEGEND = "GPU {{index}} {{address}}"


def words(meanings):
    """Show each value as a word in a colour."""
    results = {str(value): model.ValueMappingResult(*meaning) for value, meaning in meanings.items()}
    return [model.ValueMap(results)]


STATUS_WORDS = words({code: (status, COLOURS[status]) for status, code in STATUS_CODES.items()})
PATH_WORDS = words({distance: (name, "text") for distance, name in enumerate(PATH_CLASSES)})


def steps(base, *rises):
    return (
        dashboard.ThresholdsConfig()
        .mode(model.ThresholdsMode.ABSOLUTE)
        .steps([model.Threshold(None, base), *(model.Threshold(*rise) for rise in rises)])
    )


def with_gpu(expression, nodes=NODE):
    """Adds the GPU's index and slot."""
    gpus = f"topk by (job, instance, address) (1, dl_audit_gpu_info{{{nodes}}})"
    return f"({expression}) * on (job, instance, address) group_left (index, slot) {gpus}"


def findings(nodes, severities):
    """Each finding, valued as the status that it gives a node. Info gives none."""
    return " or ".join(
        f'dl_audit_finding{{{nodes}, severity="{severity}"}} * {STATUS_CODES.get(severity, 0)}'
        for severity in severities
    )


def query(expression, number=0):
    return prometheus.Dataquery().datasource(SOURCE).ref_id(chr(ord("A") + number)).expr(expression)


def panel(kind, title, description, width, height):
    return kind.Panel().title(title).description(description).datasource(SOURCE).span(width).height(height)


def listing(title, description, labels, values, *, width=12, sort=None, ascending=False):
    """A table. `labels` maps labels to headings, and `values` maps headings to queries."""
    built = panel(table, title, description, width, 8).no_value("-")
    headings = dict(labels)
    for number, (heading, expression) in enumerate(values.items()):
        # Grafana merges rows whose other columns are equal, so the queries must give the same labels.
        target = query(f"max by ({', '.join(labels)}) ({expression})", number)
        built.with_target(target.instant().format(PromQueryFormat.TABLE))
        headings[f"Value #{target.build().ref_id}" if len(values) > 1 else "Value"] = heading
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: place for place, name in enumerate(headings)},
        "renameByName": headings,
    }
    built.with_transformation(model.DataTransformerConfig("merge", options={}))
    built.with_transformation(model.DataTransformerConfig("organize", options=layout))
    if sort:
        built.sort_by([options.TableSortByFieldState().display_name(sort).desc(not ascending)])
    if "instance" in labels:
        url = f"/d/{NODE_UID}?var-node=${{__value.raw}}&${{datasource:queryparam}}&${{__url_time_range}}"
        styled(built, labels["instance"], links=[{"title": "Open this node", "url": url}])
    return built


def styled(built, column, *, coloured=False, **properties):
    if coloured:
        properties["custom.cellOptions"] = {"type": "color-text"}
    return built.override_by_name(column, [model.DynamicConfigValue(*item) for item in properties.items()])


def graph(title, description, unit, lines, *, width=24):
    """`lines` maps legends to queries. A fixed axis width keeps stacked graphs on one time axis."""
    legend = options.VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.LIST)
    built = panel(timeseries, title, description, width, 7).unit(unit).axis_width(150)
    built.legend(legend.placement(common.LegendPlacement.BOTTOM))
    for number, (name, expression) in enumerate(lines.items()):
        built.with_target(query(expression, number).range().legend_format(name))
    return built


def board(uid, title, panels, *, many_nodes):
    nodes = (
        dashboard.QueryVariable("node")
        .label("Node")
        .datasource(SOURCE)
        .query("label_values(dl_audit_status, instance)")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    if many_nodes:
        nodes.multi(True).include_all(True).all_value(".+")
        nodes.current(model.VariableOption(True, "All", "$__all"))
    built = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["dl-audit"])
        .refresh("30s")
        .time("now-3h", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(nodes)
        .link(
            dashboard.DashboardLink("dl-audit")
            .type(model.DashboardLinkType.DASHBOARDS)
            .tags(["dl-audit"])
            .keep_time(True)
        )
    )
    for number, each in enumerate(panels, 1):
        built.with_panel(each.id(number))
    return built.build()


def link_table(title, description, labels, nodes, only=""):
    figures = {
        "Lanes": "width",
        "Expected lanes": "expected_width",
        "Generation": "generation",
        "Expected generation": "expected_generation",
    }
    values = {heading: f"dl_audit_pcie_link_{name}{{{nodes}}}{only}" for heading, name in figures.items()}
    return listing(title, description, labels | {"address": "Link above"}, values)


def fleet():
    node = {"instance": "Node"}
    silent = (
        f"group by (instance) (last_over_time(dl_audit_status{{{NODES}}}[$__range]))"
        f" unless on (instance) dl_audit_status{{{NODES}}}"
    )
    # A textfile outlives its daemon, and would go on saying "ok".
    old = f'time() - dl_audit_source_last_success_timestamp_seconds{{{NODES}, source="sysfs"}} > 300'
    unheard = f"({silent}) or group by (instance) ({old})"
    status = (
        f"({unheard}) * {STATUS_CODES['unknown']}"
        f" or on (instance) max by (instance) (dl_audit_status{{{NODES}}})"
    )

    counts = panel(stat, "Nodes by status", "A node that has gone silent counts as unknown.", 24, 4)
    counts.graph_mode(common.BigValueGraphMode.NONE)
    counts.reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
    for number, (name, code) in enumerate(STATUS_CODES.items()):
        count = f"count(({status}) == {code}) or vector(0)"
        counts.with_target(query(count, number).instant().legend_format(name))
        styled(counts, name, color={"mode": "fixed", "fixedColor": COLOURS[name]})

    nodes = listing("Nodes", "The worst first.", node, {"Status": status}, sort="Status")
    worst = listing(
        "Worst findings",
        "Critical findings and warnings that are not waived. `dl-audit explain CHECK` gives the remedy.",
        node | {"check": "Check", "subject": "Subject"},
        {"Severity": f"topk(100, {findings(NODES, ('critical', 'warning'))})"},
        sort="Severity",
    )
    link_findings = f'dl_audit_finding{{{NODES}, check=~"pcie-width|pcie-speed"}}'
    links = link_table(
        "Degraded links",
        "Links with a width or speed finding. An idle GPU's slow link is normal, and is not listed.",
        node,
        NODES,
        f' and on (instance, address) label_replace({link_findings}, "address", "$1", "subject", "(.*)")',
    )
    cores = f'topk(20, dl_audit_gpu_temperature_celsius{{{NODES}, sensor="core"}})'
    hottest = listing(
        "Hottest GPUs", "The top twenty.", node | GPU_COLUMNS, {"Core": with_gpu(cores, NODES)}, sort="Core"
    ).thresholds(steps("green", (HOT_CELSIUS, "red")))
    slowed = f'increase(dl_audit_gpu_throttled_seconds_total{{{NODES}, reason!="power_cap"}}[$__range])'
    throttling = listing(
        "Time lost to throttling",
        "Time in thermal slowdown or under the power brake, in the chosen range. The power cap is left out.",
        node | GPU_COLUMNS | {"reason": "Reason"},
        {"Throttled": with_gpu(f"topk(20, {slowed} > 0)", NODES)},
        sort="Throttled",
    )
    reasons = {
        "not reporting": unheard,
        "stale": f"dl_audit_stale{{{NODES}}} == 1",
        "paused": f"dl_audit_paused{{{NODES}}} == 1",
        "no audit possible": f"dl_audit_status{{{NODES}}} == {STATUS_CODES['unknown']}",
        "evidence missing": f'dl_audit_results{{{NODES}, verdict="unknown"}} > 0',
    }
    first_reason = " or on (instance) ".join(
        f'label_replace(group by (instance) ({expression}), "why", "{why}", "", "")'
        for why, expression in reasons.items()
    )
    unknowns = f'sum by (instance) (dl_audit_results{{{NODES}, verdict="unknown"}})'
    unchecked = listing(
        "Unchecked nodes",
        "Nodes that were not audited, or not in full. Unknown is not the same as sound.",
        node | {"why": "Why"},
        {
            "Unknown results": f"({first_reason}) * on (instance) group_left () {unknowns}"
            f" or ({first_reason}) * NaN"
        },
        sort="Unknown results",
    )
    alike = f"count by (fingerprint) (group by (instance, fingerprint) (dl_audit_layout_info{{{NODES}}}))"
    layouts = listing(
        "Odd layouts",
        "Nodes that are not built like the largest group. `dl-audit compare` says what differs.",
        node | {"fingerprint": "Fingerprint"},
        {
            # On a tie no group is the norm, so all are shown.
            "Nodes alike": f"dl_audit_layout_info{{{NODES}}} * on (fingerprint) group_left () ({alike})"
            f" unless on (fingerprint) (({alike}) == scalar(({alike}) == scalar(max({alike}))))"
        },
        width=24,
        sort="Nodes alike",
        ascending=True,
    )
    panels = [
        counts,
        styled(nodes, "Status", coloured=True, mappings=STATUS_WORDS),
        styled(worst, "Severity", coloured=True, mappings=STATUS_WORDS),
        links,
        styled(hottest, "Core", coloured=True, unit="celsius"),
        styled(throttling, "Throttled", unit="s"),
        unchecked,
        layouts,
    ]
    return board(FLEET_UID, "dl-audit: fleet", panels, many_nodes=True)


def node():
    def metric(name, matchers=""):
        return f"dl_audit_{name}{{{NODE}{matchers and ', '}{matchers}}}"

    def of_gpus(name, matchers=""):
        return with_gpu(metric(name, matchers))

    def growth(name):
        return f"increase({metric(name)}[$__rate_interval])"

    status = panel(stat, "Status", "After the worst finding that is not waived.", 4, 8)
    status.with_target(query(metric("status")).instant()).mappings(STATUS_WORDS).no_value("not reporting")
    status.graph_mode(common.BigValueGraphMode.NONE)
    status.reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
    found = listing(
        "Findings",
        "`dl-audit now --cached --verbose` on the node gives the evidence and the remedies.",
        {"check": "Check", "subject": "Subject"},
        {"Severity": findings(NODE, ("critical", "warning", "info"))},
        sort="Severity",
    )
    severities = {STATUS_CODES[name]: (name, COLOURS[name]) for name in ("warning", "critical")}
    unknown = listing(
        "Not checked",
        "Results for which evidence is missing.",
        {"check": "Check"},
        {"Unknown": metric("results", 'verdict="unknown"') + " > 0"},
        width=8,
    )
    temperature = graph(
        "Temperature",
        f"The line is at {HOT_CELSIUS} °C, and is for cores. Memory has limits of its own.",
        "celsius",
        {GPU_LEGEND + " {{sensor}}": of_gpus("gpu_temperature_celsius")},
    )
    temperature.thresholds(steps("transparent", (HOT_CELSIUS, "red"))).axis_soft_max(HOT_CELSIUS + 5)
    temperature.thresholds_style(
        options.GraphThresholdsStyleConfig().mode(common.GraphThresholdsStyleMode.LINE)
    )
    # In rising order of gravity; the gravest that is on is shown.
    reasons = {"power_cap": "blue", "thermal": "red", "power_brake": "purple"}
    gravest = " or ".join(
        metric("gpu_throttled", f'reason="{reason}"') + f" * {rank}" for rank, reason in enumerate(reasons, 1)
    )
    reason_words = {rank: (name.replace("_", " "), reasons[name]) for rank, name in enumerate(reasons, 1)}
    throttle = panel(statetimeline, "Throttle reason", "The power cap is normal under load.", 24, 7)
    throttle.with_target(
        query(with_gpu(f"max without (reason) ({gravest})")).range().legend_format(GPU_LEGEND)
    )
    throttle.mappings(words({0: ("none", "green")} | reason_words)).axis_width(150)
    throttle.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("green"))
    fans = graph(
        "Fans",
        "GPU fans as commanded, and chassis fans as measured. Data-centre GPUs have no fans of their own.",
        "percentunit",
        {GPU_LEGEND: of_gpus("gpu_fan_ratio"), "{{fan}}": metric("chassis_fan_rpm")},
    )
    # A second axis would narrow this graph, and shift its time axis against the others.
    rpm = {"unit": "rotrpm", "custom.axisPlacement": "hidden"}
    fans.override_by_query("B", [model.DynamicConfigValue(*item) for item in rpm.items()])
    placement = listing(
        "Placement",
        "The slowest hop to the CPU, and the paths to the nearest data NIC and drive: PIX is best.",
        GPU_COLUMNS | {"numa_node": "NUMA node"},
        {
            heading: f"{metric(name)} * on (job, instance, address) group_right {metric('gpu_info')}"
            for heading, name in {
                "To the CPU": "gpu_path_bytes_per_second",
                "NIC": "gpu_nic_distance",
                "Drive": "gpu_drive_distance",
            }.items()
        },
    )
    styled(placement, "To the CPU", unit="Bps")
    styled(placement, "NIC", mappings=PATH_WORDS)
    styled(placement, "Drive", mappings=PATH_WORDS)
    panels = [
        status,
        styled(found, "Severity", coloured=True, mappings=words({0: ("info", "blue")} | severities)),
        unknown,
        temperature,
        graph("Clock", "The SM clock.", "hertz", {GPU_LEGEND: of_gpus("gpu_clock_hertz")}),
        fans,
        throttle,
        graph("Power", "The power drawn.", "watt", {GPU_LEGEND: of_gpus("gpu_power_watts")}, width=12),
        graph(
            "Utilisation",
            "A throttled GPU still reads as fully busy.",
            "percentunit",
            {GPU_LEGEND: of_gpus("gpu_utilisation_ratio")},
            width=12,
        ),
        link_table("Links against expected", "An idle GPU lowers its link's generation.", {}, NODE),
        placement,
        graph(
            "PCIe errors",
            "New errors on each link, and each GPU's replays.",
            "short",
            {
                "{{address}} {{kind}}": growth("pcie_errors_total"),
                GPU_LEGEND + " replays": with_gpu(growth("gpu_pcie_replays_total")),
            },
            width=12,
        ),
        graph(
            "Memory errors",
            "ECC errors in this boot.",
            "short",
            {GPU_LEGEND + " {{kind}}": of_gpus("gpu_memory_errors_total")},
            width=12,
        ),
    ]
    return board(NODE_UID, "dl-audit: node", panels, many_nodes=False)


def generated():
    """Each file's name, and what it should hold."""
    files = {}
    for name, build in (("fleet.json", fleet), ("node.json", node)):
        plain = json.loads(JSONEncoder().encode(build()))
        # The SDK adds defaults that Grafana's schema rejects.
        for each in plain["panels"]:
            each.get("options", {}).pop("footer", None)
        for variable in plain["templating"]["list"]:
            del variable["auto"], variable["auto_count"], variable["auto_min"]
        files[name] = json.dumps(plain, indent=2, sort_keys=True, ensure_ascii=False) + "\n"
    return files


if __name__ == "__main__":
    for name, text in generated().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
