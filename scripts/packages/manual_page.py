"""Run by the packages' Python: prints dl-audit(1), from the command line's own help."""

import typer.main

from auditor import __version__
from auditor.cli.app import app

FILES = {
    "/etc/default/dl-audit": "The daemon's options.",
    "/etc/dl-audit/config.toml": "Thresholds, severities and waivers. None is needed.",
    "/var/lib/dl-audit": "The daemon's state, last report and history.",
    "/opt/dl-audit/share": "The manual in docs/, dashboards, alert rules, and scripts for schedulers.",
}


def text(words):
    return r"\&" + " ".join(words.split()).replace("\\", r"\e").replace("-", r"\-").replace("°", r"\(de")


def entries(pairs):
    return [f".TP\n\\fB{text(term)}\\fR\n{text(meaning)}" for term, meaning in pairs]


def described(command, name):
    context = command.context_class(command, info_name=name)
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    return " ".join([name, *command.collect_usage_pieces(context)]), entries(records)


program = typer.main.get_command(app)
usage, options = described(program, "dl-audit")
page = [f'.TH DL\\-AUDIT 1 "" "dl\\-audit {__version__}"', ".ad l", ".nh"]
page += [".SH NAME", r"dl\-audit \- audit a deep\-learning server", ".SH SYNOPSIS", text(usage)]
page += [".SH DESCRIPTION", text(program.help), *options, ".SH COMMANDS"]
for name, command in program.commands.items():
    usage, options = described(command, name)
    page += [f".SS {text(usage)}", text(command.help), *options]
print(*page, ".SH FILES", *entries(FILES.items()), sep="\n")
