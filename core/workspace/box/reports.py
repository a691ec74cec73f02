"""Reads the JUnit XML of pytest, Surefire, node, Jest, Vitest and Mocha."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from xml.etree import ElementTree

MAX_REPORT_BYTES = 128 * 2**20
MAX_ID = 300
MAX_TRACE = 2000
MOST_TRACES = 200

_SCRIPT = re.compile(r"\S+\.[cm]?[jt]sx?")
_NOISE = re.compile(r"\s+at (?:.*\(?node:|.*/node_modules/|org\.junit\.|java\.base/|org\.apache\.maven\.|new Promise)")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def trimmed(text: str, most: int = MAX_TRACE) -> str:
    """Without the runner's own frames, and cut in the middle."""
    lines = _COLOURS.sub("", text).replace(f"{Path.cwd()}/", "").strip().splitlines()
    text = "\n".join(line[:500] for line in lines if not _NOISE.match(line[:500]))
    return text if len(text) <= most else f"{text[: most // 2]}\n…\n{text[-most // 2 :]}"


def find(expected: Path, given: Collection[str]) -> list[Path]:
    """The report, or else those that the command wrote elsewhere. One that came with the files is stale."""
    if found := sorted(expected.parent.glob("*.xml")):
        return found
    for folder, folders, names in os.walk("."):
        folders[:] = [name for name in folders if name not in ("node_modules", "classes", "test-classes")]
        found += [path for name in names if name.endswith(".xml") and str(path := Path(folder, name)) not in given]
    return sorted(found)


def read(reports: list[Path]) -> tuple[dict[str, str], dict[str, str]]:
    """Each test's outcome, and the first failures' traces. `broken` is a file that could not be loaded."""
    outcomes: dict[str, str] = {}
    traces: dict[str, str] = {}
    seen: Counter[str] = Counter()
    for report in reports:
        for name, case in _cases(report):
            problem = next((child for child in case if child.tag in ("failure", "error")), None)
            seen[name] += 1
            id = name if seen[name] == 1 else f"{name} ({seen[name]})"
            outcomes[id] = _outcome(case, problem)
            if problem is not None and len(traces) < MOST_TRACES:
                text, message = (problem.text or "").strip(), problem.get("message", "")
                traces[id] = trimmed(text if message[:40].partition("\n")[0] in text else f"{message}\n{text}")
    return outcomes, traces


def _outcome(case: ElementTree.Element, problem: ElementTree.Element | None) -> str:
    # Node names a file as a test if it reported none, even when it only exited early.
    name = case.get("name", "")
    whole_file = bool(_SCRIPT.fullmatch(name[-MAX_ID:])) and Path(name[-1000:]).parts and os.path.isfile(name)  # noqa: PTH113
    if case.find("skipped") is not None and (problem is None or case.get("classname") == "test"):  # node's todo
        return "skipped"
    if problem is None:
        return "empty" if whole_file else "passed"
    if (
        whole_file
        or problem.get("message") == "collection failure"
        or "Test suite failed to run" in case.attrib.values()
    ):
        return "broken"
    return "failed"


def _cases(report: Path) -> Iterator[tuple[str, ElementTree.Element]]:
    try:
        if not report.is_file() or report.stat().st_size > MAX_REPORT_BYTES:
            return
        top = ElementTree.parse(report).getroot()
    except (OSError, ElementTree.ParseError, ValueError, LookupError):
        return
    pending = [("", top)] if top.tag in ("testsuites", "testsuite") else []
    while pending:
        suite, element = pending.pop()
        if element.tag == "testsuite":
            suite = f"{suite}{element.get('name', '')} > "[-MAX_ID:]
        if element.tag != "testcase":
            pending += [(suite, child) for child in reversed(element)]
            continue
        group, name = element.get("classname", ""), element.get("name", "")
        id = suite + name if group == "test" else name if group in ("", name) else f"{group}.{name}"
        yield " ".join(id.replace(f"{Path.cwd()}/", "").split())[:MAX_ID], element
