"""The command line, and how its errors end."""

import contextlib
import gc
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from auditor import __version__
from auditor.cli import audits, fleet, history, manual, pin, service, slots, streams
from auditor.errors import InputError
from auditor.wording import printable

WRONG_USAGE, NO_AUDIT, INTERRUPTED = 2, 3, 130
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
app = typer.Typer(
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    audits.now,
    audits.topo,
    audits.record,
    service.serve,
    history.history,
    service.pause,
    service.clear,
    service.forget,
    fleet.baseline,
    fleet.compare,
    pin.pin,
    slots.slots,
    manual.explain,
    audits.demo,
    service.files,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"dl-audit {__version__}")
        raise typer.Exit


@app.callback()
def dl_audit(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Tell whether a deep-learning server is built and running as it should be. Start with `dl-audit now`."""


def _is_nagios() -> bool:
    return "--format nagios" in " ".join(sys.argv).replace("=", " ").lower()


def _fail(message: str, code: int) -> NoReturn:
    message = printable(" ".join(message.split()))
    if not _is_nagios():
        print(f"dl-audit: {message}", file=sys.stderr)
        sys.exit(code)
    with contextlib.suppress(InputError, streams.ReaderLeft):
        print(f"DL-AUDIT UNKNOWN - {message.replace('|', '/')}", flush=True)
    if streams.output_has_failed():
        print(f"dl-audit: {message}", file=sys.stderr)
    sys.exit(NO_AUDIT)


def _interrupt(*_: object) -> None:
    """Stop in good order, so that workers end and GPUs are freed. A second signal must not cut that short."""
    for each in _ENDING_SIGNALS:
        signal.signal(each, lambda *_: None)
    raise KeyboardInterrupt


def main() -> NoReturn:
    streams.install()
    gc.set_threshold(50_000)  # Start-up makes many objects and little garbage.
    for each in _ENDING_SIGNALS:
        if signal.getsignal(each) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(each, _interrupt)
    try:
        code = app(sys.argv[1:] or ["--help"], prog_name="dl-audit", standalone_mode=False)
        sys.stdout.flush()
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(INTERRUPTED)
    except streams.ReaderLeft:
        sys.exit(NO_AUDIT if _is_nagios() else 128 + signal.SIGPIPE)
    except InputError as error:
        _fail(str(error), error.exit_code)
    except Exception as error:
        # typer does not export its usage error under one name in all of its versions.
        if describe := getattr(error, "format_message", None):
            _fail(describe(), WRONG_USAGE)
        if os.environ.get("DL_AUDIT_DEBUG"):
            raise
        _fail(f"internal error: {error!r}. Set DL_AUDIT_DEBUG=1 for the traceback.", NO_AUDIT)
    sys.stderr.flush()
    os._exit(
        code if isinstance(code, int) else 0
    )  # Tearing the interpreter down would add a tenth to an audit.
