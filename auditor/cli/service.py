"""serve, pause and files."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from auditor.cli import options


def serve(
    sources: options.From = None,
    sysroot: options.Sysroot = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve /metrics and /healthz.")
    ] = "127.0.0.1:10400",
    interval: Annotated[float, options.seconds("The time between samples.", least=0.001)] = 2,
    timeout: options.Timeout = 15,
    textfile: Annotated[
        Path | None,
        typer.Option(metavar="FILE", readable=False, help="Write the metrics here too, for node_exporter."),
    ] = None,
    state_dir: options.StateDir = None,
    config: options.Config = None,
    baseline: options.Baseline = None,
    root_evidence: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            readable=False,
            help="A recording that root keeps fresh, for what this process may not read.",
        ),
    ] = None,
) -> int:
    """Watch the machine, and serve Prometheus metrics. SIGHUP reloads the configuration."""
    from auditor.daemon import service

    root = options.live_root(sources, sysroot)
    recording = options.gather(sources, None) if sources else None
    # The default folder holds this machine's memory, which a replay or another root must not touch.
    if state_dir is None and not (sources or sysroot):
        state_dir = options.DEFAULT_STATE_DIR
    service.run(
        service.Settings(
            root, recording, listen, interval, timeout, textfile, state_dir, config, baseline, root_evidence
        )
    )
    return 0


def pause(
    seconds: Annotated[
        float,
        typer.Argument(
            metavar="SECONDS",
            min=0,
            max=options.DAY,
            callback=options.finite,
            help="For how long; 0 resumes.",
        ),
    ],
    state_dir: options.StateDir = None,
) -> int:
    """Have the daemon let go of the driver. For a GPU reset or an upgrade; returns once it has."""
    from auditor.daemon import control

    control.request_pause(state_dir or options.DEFAULT_STATE_DIR, seconds)
    print(
        f"The daemon has let go of the driver for {seconds:g} s." if seconds else "The daemon has resumed.",
        file=sys.stderr,
    )
    return 0


def files(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write them.")]) -> int:
    """Write the systemd units, dashboards and alert rules. The units get this installation's path."""
    from auditor.cli import shipped

    for path in shipped.write(folder):
        print(path)
    return 0
