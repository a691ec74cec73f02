"""Reads the Test Anything Protocol, as AVA, tape and node-tap print it."""

import re

from passgate.toolchains import Report, ReportedTest, reports

_POINT = re.compile(r"(?m)^(not )?ok \d+(?: -)? ?(.*)\n((?:[ \t].*\n|\n)*)")
_FILE_FAILED = re.compile(r"(?i)uncaught exception|exited (?:with|due)|no tests found|couldn.t find any")


def read(text: str) -> Report:
    if not re.search(r"(?m)^TAP version \d+$", text):
        return Report()
    tests: list[ReportedTest] = []
    for is_failure, title, details in _POINT.findall(text):
        title, _, directive = title.partition(" # ")
        name = title.rpartition(" \u203a ")[2]  # AVA puts the file first, but only if there are several
        outcome: reports.Outcome = "failed" if is_failure else "passed"
        if directive.upper().startswith(("SKIP", "TODO")):
            outcome = "skipped"
        elif is_failure and (_FILE_FAILED.search(title) or re.match(r"\w*Error\b", title)):
            outcome = "broken"
        if "exited with" in title and tests and tests[-1].outcome == "broken":  # the one before has said why
            continue
        trace = f"{title}\n{details}" if is_failure else ""
        tests.append(ReportedTest(id=name, name=name, outcome=outcome, trace=trace))
    return Report(tests=tests, is_complete=bool(re.search(r"(?m)^1\.\.\d+", text)) and "Bail out!" not in text)
