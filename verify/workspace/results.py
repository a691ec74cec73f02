"""What one run of a target's steps showed."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from passgate.checks import Check
from passgate.jobs import WORK_FOLDER
from passgate.toolchains import Output, Report, ReportedTest, reports
from passgate.verify.workspace.targets import Step, Target

MAX_FAILURES = 50
MAX_RESULTS = 1000
MAX_ID = 300
MAX_TRACE = 2000
MAX_OUTPUT = 6000
MAX_PRINTED = 500_000

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True, kw_only=True)
class Run:
    tests: Mapping[str, ReportedTest] = field(default_factory=dict)
    """A step is among them if it failed and its report does not say why."""
    commands: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """The kind and the exit status of each step."""
    printed: Mapping[str, str] = field(default_factory=dict)
    """The output of each step that is among the tests."""
    has_false_success: bool = False
    """A step claims success, but its runner never finished."""
    is_complete: bool = True
    rewritten: Sequence[str] = ()
    """The test files that changed while it ran."""
    unread: frozenset[str] = frozenset()
    """The source files that nothing built or loaded."""
    stopped: Check | None = None
    """Why it did not finish: time, memory, or code that killed its judge."""
    seconds: float = 0
    """Without its set-up."""

    @cached_property
    def outcomes(self) -> Mapping[str, str]:
        return {id: test.outcome for id, test in self.tests.items()}

    @cached_property
    def failures(self) -> list[str]:
        return [id for id, outcome in self.outcomes.items() if outcome in ("failed", "broken")]

    @cached_property
    def passes(self) -> int:
        return sum(outcome == "passed" for outcome in self.outcomes.values())

    @cached_property
    def collected(self) -> bool:
        outcomes = {outcome for id, outcome in self.outcomes.items() if id not in self.commands}
        return bool(outcomes & {"passed", "failed"}) or outcomes - {"empty"} == {"skipped"}

    @cached_property
    def unloaded(self) -> list[str]:
        """The failures that kept tests from running."""
        steps = {id for id, (kind, _) in self.commands.items() if kind == "test" and not self.collected}
        return [id for id in self.failures if id in steps or self.outcomes[id] == "broken"]

    @cached_property
    def files(self) -> frozenset[str]:
        """Those in which tests were found."""
        return frozenset(test.file for test in self.tests.values() if test.file and test.outcome != "broken")

    def may_have_failed(self, test: ReportedTest) -> bool:
        """A test that is not reported may be in a file that did not load."""
        if test.id in self.tests or test.id in self.commands:
            return self.outcomes.get(test.id) in ("failed", "broken") or not self.collected
        return not (self.collected and self.is_complete) or (bool(self.unloaded) and test.file not in self.files)

    def has_failed(self, test: ReportedTest) -> bool:
        return self.failure_of(test) is not None

    def failure_of(self, test: ReportedTest) -> ReportedTest | None:
        """Its own, or that of the file, package or step that kept it from running."""
        if own := self.tests.get(test.id):
            return own if own.outcome == "failed" else None
        packages = (test.id[: found.start()] for found in re.finditer(r"\.|::", test.id) if self._unloaded_by_name)
        unit = next(filter(None, map(self._unloaded_by_name.get, (test.file, *packages))), None)
        return unit or (self.tests[self.unloaded[0]] if self.unloaded and not self.collected else None)

    @cached_property
    def _unloaded_by_name(self) -> dict[str, ReportedTest]:
        return {name: self.tests[id] for id in self.unloaded for name in (id, self.tests[id].file) if name}

    def passed(self, id: str) -> bool:
        return not self.commands[id][1] if id in self.commands else self.outcomes.get(id) == "passed"

    def trace(self, id: str) -> str:
        return self.tests[id].trace if id in self.tests else ""


def read(findings: Mapping[str, Any], target: Target, paths: Collection[str]) -> Run:
    tests: dict[str, ReportedTest] = {}
    printed, commands, seen, finder = {}, {}, Counter[str](), _FileFinder(paths, target)
    has_false_success, is_complete = False, True
    for found in findings["steps"]:
        step = target.steps[found["index"]]
        output = Output(status=found["status"], text=_COLOURS.sub("", found["text"]), reports=found["reports"])
        given = list(_reports(output, target)) if step.kind == "test" else []
        listed = [test for report in given for test in report.tests]
        for test in listed:
            name = step.prefix + " ".join(_relative(test.id).split())[:MAX_ID]
            seen[name] += 1
            id = name if seen[name] == 1 else f"{name} ({seen[name]})"
            ran = test.ran if test.ran is None else tuple(map(_relative, test.ran))
            tests[id] = replace(test, id=id, file=finder.find(test, step), trace=truncate(test.trace), ran=ran)
        commands[step.id] = step.kind, output.status
        is_whole = all(report.is_complete for report in given)
        is_complete = is_complete and is_whole
        if not any(test.outcome in ("failed", "broken") for test in listed):
            has_false_success = has_false_success or not (is_whole or output.status)
            if output.status:
                printed[step.id] = _relative(output.text[-MAX_PRINTED:])
                trace = truncate(printed[step.id], MAX_OUTPUT) or f"exit status {output.status}"
                tests[step.id] = ReportedTest(id=step.id, outcome="failed", trace=trace)
    return Run(
        tests=tests,
        commands=commands,
        printed=printed,
        has_false_success=has_false_success,
        is_complete=is_complete,
        rewritten=findings.get("rewritten", ()),
        unread=frozenset(findings.get("unread", ())),
        seconds=sum(
            each.get("seconds", 0) for each in findings["steps"] if target.steps[each["index"]].kind != "setup"
        ),
    )


def _reports(output: Output, target: Target) -> Iterator[Report]:
    yield from (toolchain.read(output) for toolchain in dict.fromkeys(part.toolchain for part in target.parts))
    for name, text in output.reports.items():
        if name.endswith(".xml"):
            yield reports.read_junit(text)
        elif name.endswith(".jsonl"):
            yield reports.read_events(text)


def _relative(text: str) -> str:
    return text.replace(f"file://{WORK_FOLDER}/", "").replace(f"{WORK_FOLDER}/", "")


def first_and_count(ids: Sequence[str]) -> str:
    return ids[0] if len(ids) == 1 else f"{ids[0]} and {len(ids) - 1} more"


def truncate(text: str, max_length: int = MAX_TRACE) -> str:
    """Cut in the middle."""
    if not text:
        return text
    text = "\n".join(line[:500] for line in _relative(_COLOURS.sub("", text)).replace("\0", "?").strip().splitlines())
    return text if len(text) <= max_length else f"{text[: max_length // 2]}\n…\n{text[-max_length // 2 :]}"


class _FileFinder:
    """Finds a test's file by what its runner says of that, or by its dotted id."""

    def __init__(self, paths: Collection[str], target: Target) -> None:
        self._paths = paths
        # A Go test's id begins with its module, as in `bowling.TestScore` or `github.com/a/b.TestC`, and names no file.
        self._reads_ids = not (target.parts and all(".go" in part.toolchain.suffixes for part in target.parts))
        self._by_stem = defaultdict(list)
        for path in (path for path in paths if not path.endswith(".go") or path.endswith("_test.go")):
            self._by_stem[posixpath.splitext(posixpath.basename(path))[0]].append(path)

    def find(self, test: ReportedTest, step: Step) -> str:
        given = _relative(test.file)
        for path in (posixpath.join(step.folder, given), given)[:: -1 if test.file.startswith("/") else 1]:
            if path in self._paths:
                return path
        if given:
            parts = posixpath.splitext(given)[0].split("/")
        else:
            parts = re.split(r"[.$]", test.id.removesuffix(test.name)[:MAX_ID]) if self._reads_ids else []
        for end in range(len(parts), 0, -1):
            tail = "/" + "/".join(parts[:end])
            for path in self._by_stem.get(parts[end - 1], ()):
                if path.startswith(step.folder) and posixpath.splitext(f"/{path}")[0].endswith(tail):
                    return path
        return ""
