"""Mutation testing of the checks: .venv/bin/python -m scripts.mutate [TOPIC...]

A general tool would run the rig anew for each mutant, which takes hours. This one runs the tests once, keeps
every case that they audit, and for each mutant reruns only the tests whose verdicts it changes. It exits 1
for a survivor that scripts/mutants.toml does not explain.
"""

import ast
import copy
import importlib
import os
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import NamedTuple
from unittest.mock import patch

import msgspec
import pytest
from _pytest.runner import runtestprotocol

from auditor.audit.pipeline import Auditor
from auditor.checks import CHECKS
from auditor.checks.base import Check
from tests.rig.server import Server

ROOT = Path(__file__).parent.parent
TESTS = [
    "tests/checks",
    "tests/audit/test_causes.py",
    "tests/sources/test_backends.py",
    "tests/dumps/test_corpus.py",
]
TOPICS = sorted({check.judge.__module__.rpartition(".")[2] for check in CHECKS.values()})
OPERATORS = {
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.And: ast.Or, ast.Or: ast.And,
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult,
}  # fmt: skip
NAMES = {
    "CRITICAL": "WARNING", "WARNING": "INFO", "INFO": "WARNING", "any": "all", "all": "any", "min": "max",
    "max": "min",
}  # fmt: skip
KILLED, WORDING, SURVIVED = range(3)
SECONDS_PER_MUTANT = 120
_REASONS = msgspec.toml.decode((ROOT / "scripts/mutants.toml").read_bytes())
EXPLAINED = {name for names in _REASONS.values() for name in names}


class Mutant(NamedTuple):
    topic: str
    function: ast.FunctionDef
    name: str


def variants(node: ast.AST) -> Iterator[ast.AST]:
    """The ways to spoil this one node."""

    def changed(**fields: object) -> ast.AST:
        variant = copy.copy(node)
        vars(variant).update(fields)
        return variant

    if isinstance(node, ast.Compare) and type(node.ops[-1]) in OPERATORS:
        yield changed(ops=[*node.ops[:-1], OPERATORS[type(node.ops[-1])]()])
    elif isinstance(node, ast.BoolOp | ast.BinOp) and type(node.op) in OPERATORS and not is_default(node):
        yield changed(op=OPERATORS[type(node.op)]())
    elif isinstance(node, ast.Name) and node.id in NAMES:
        yield changed(id=NAMES[node.id])
    elif isinstance(node, ast.If | ast.IfExp):
        for outcome in (False, True):
            # The test still runs, for the names that it binds and the facts that it requires.
            forced = ast.Tuple([node.test, ast.Constant(outcome)], ast.Load())
            yield changed(test=ast.Subscript(forced, ast.Constant(1), ast.Load()))
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and "require" in ast.unparse(node):
        yield ast.Pass()


def is_default(node: ast.AST) -> bool:
    """`reading.maybe or 0`, which is no rule."""
    last = node.values[-1] if isinstance(node, ast.BoolOp) else None
    return isinstance(last, ast.Constant | ast.Tuple | ast.List | ast.Dict)


def headline(node: ast.AST) -> str:
    return ast.unparse(node.test if isinstance(node, ast.If | ast.IfExp) else node)


def spoilt(node: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    """Copies of a tree with one change each. Text is left alone."""
    for variant in variants(node):
        forced = isinstance(variant, ast.If | ast.IfExp) and str(variant.test.value.elts[1].value)
        yield variant, f"{headline(node)} -> {forced or headline(variant)}"
    for field, value in ast.iter_fields(node):
        children = value if isinstance(value, list) else [value]
        for position, child in enumerate(children):
            if (
                not isinstance(child, ast.AST)
                or isinstance(child, ast.JoinedStr)
                or field in ("annotation", "returns")
            ):
                continue
            for variant, name in spoilt(child):
                parent = copy.copy(node)
                replaced = [*children[:position], variant, *children[position + 1 :]]
                setattr(parent, field, replaced if isinstance(value, list) else variant)
                yield parent, name


def mutants(topic: str) -> Iterator[Mutant]:
    for function in ast.parse((ROOT / f"auditor/checks/{topic}.py").read_text(encoding="utf-8")).body:
        if isinstance(function, ast.FunctionDef):
            function.decorator_list = []
            for variant, name in spoilt(function):
                yield Mutant(topic, variant, f"{topic}.{function.name}: {name}")


def install(mutant: Mutant) -> None:
    namespace = vars(importlib.import_module(f"auditor.checks.{mutant.topic}"))
    scratch: dict[str, FunctionType] = {}
    exec(ast.unparse(ast.fix_missing_locations(mutant.function)), namespace, scratch)
    original = namespace[mutant.function.name]
    (original.judge if isinstance(original, Check) else original).__code__ = scratch[
        mutant.function.name
    ].__code__


def outcomes(case, checks):
    """A case's verdicts, and its words."""
    judged = [each for check in checks for each in check.run(case)]
    verdicts = [
        (r.check, r.subject, r.verdict, r.is_finding and (r.severity, r.affects, verdict.aspect))
        for r, verdict in judged
    ]
    return verdicts, [(r.message, r.remedy, r.brief, r.evidence) for r, _ in judged]


class Run:
    """A pytest plugin that takes over the loop of tests."""

    def __init__(self, topics):
        self.topics, self.cases, self.recordings, self.survivors = topics, defaultdict(list), {}, []
        self.item, self.calls, self.tally = None, 0, Counter()

    def passes(self, item):
        self.item, self.calls = item, 0
        return not any(report.failed for report in runtestprotocol(item, log=False))

    def pytest_runtestloop(self, session):
        record, audit = Server.record, Auditor.audit

        def record_once(server, *arguments, **options):
            self.calls += 1
            if (key := (self.item, self.calls)) not in self.recordings:
                self.recordings[key] = record(server, *arguments, **options)
            return self.recordings[key]

        def keep_case(*arguments):
            done = audit(*arguments)
            self.cases[self.item].append(done.case)
            return done

        with patch.object(Server, "record", record_once):
            with patch.object(Auditor, "audit", keep_case):
                failing = [item.nodeid for item in session.items if not self.passes(item)]
            assert not failing, f"these fail with no mutant: {failing}"
            for topic in self.topics:
                self.try_topic(topic)
        return True

    def try_topic(self, topic):
        # Other topics borrow helpers, but each helper serves its own topic too.
        checks = [check for check in CHECKS.values() if check.judge.__module__.endswith(f".{topic}")]
        expected = [
            (item, case, outcomes(case, checks)) for item, cases in self.cases.items() for case in cases
        ]
        for mutant in mutants(topic):
            if not (child := os.fork()):
                signal.alarm(SECONDS_PER_MUTANT)
                os._exit(self.fate(mutant, checks, expected))
            # A mutant that loops until the alarm ends it would hang the tests too.
            fate = max(KILLED, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            self.tally[fate] += 1
            if fate == SURVIVED:
                self.survivors.append(mutant.name)
                if mutant.name not in EXPLAINED:
                    print(mutant.name, flush=True)

    def fate(self, mutant, checks, expected):
        install(mutant)
        changes_verdicts = changes_words = False
        for item, case, (verdicts, words) in expected:
            try:
                found = outcomes(case, checks)
            except Exception:
                return KILLED
            if found[0] != verdicts and not self.passes(item):
                return KILLED
            changes_verdicts |= found[0] != verdicts
            changes_words |= found[1] != words
        return WORDING if changes_words and not changes_verdicts else SURVIVED


if __name__ == "__main__":
    run = Run(sys.argv[1:] or TOPICS)
    if pytest.main(["-q", "--capture=no", "-p", "no:cacheprovider", *TESTS], plugins=[run]):
        sys.exit(2)
    unexplained = [name for name in run.survivors if name not in EXPLAINED]
    print(
        f"{run.tally.total()} mutants: {run.tally[KILLED]} killed, "
        f"{run.tally[WORDING]} seen to change only words, "
        f"{len(run.survivors) - len(unexplained)} explained, {len(unexplained)} unexplained"
    )
    sys.exit(bool(unexplained))
