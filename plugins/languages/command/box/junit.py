"""Reads the JUnit XML that most test runners can write."""

from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree


def results(xml: bytes) -> Iterator[dict[str, str | None]]:
    """The fields of a CaseResult for each test. Raises ParseError."""
    seen: Counter[str] = Counter()
    for case in ElementTree.fromstring(xml).iter("testcase"):
        name = ".".join(filter(None, (case.get("classname"), case.get("name"))))
        seen[name] += 1
        result: dict[str, str | None] = {"id": name if seen[name] == 1 else f"{name} ({seen[name]})"}
        problem = next((child for child in case if child.tag in ("failure", "error")), None)
        if problem is not None:
            trace = "\n".join(filter(None, ((problem.text or "").strip(), problem.get("message"))))
            failure = "wrong_answer" if problem.tag == "failure" else "runtime"
            yield result | {"outcome": "failed", "failure": failure, "trace": trace}
        else:
            yield result | {"outcome": "passed" if case.find("skipped") is None else "skipped"}
