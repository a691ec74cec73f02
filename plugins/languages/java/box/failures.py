"""From what a test threw to its result."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

MAX_FRAMES = 5

_VALUES = re.compile(r"expected: ?[^<\n]{0,200}<(.*?)> but was: ?[^<\n]{0,200}<(.*)>", re.S)
_TIMED_OUT = re.compile(r"(?:execution|test|\)) (?:timed out after|exceeded timeout of) \d")
_NEEDS_OUTSIDE_ACCESS = re.compile(
    r"java\.net\.(?:UnknownHost|Connect|Socket|NoRouteToHost)Exception|java\.awt\.HeadlessException"
    r"|java\.lang\.UnsatisfiedLinkError|.*(?:unable to create native thread|Read-only file system)"
)
_NO_FILE = re.compile(r"java\.(?:io\.FileNotFound|nio\.file\.NoSuchFile)Exception")
_MISCONFIGURED = re.compile(r"org\.junit\.(?:platform|jupiter|runners)\.[\w.]*(?:Exception|InvalidTestClassError)")


@dataclass(frozen=True)
class Frame:
    method: str
    file: str
    line: int


@dataclass(frozen=True)
class Thrown:
    kind: str
    """`assertion`, `thrown` by a line of the job's, or from a `library`."""
    text: str
    frames: tuple[Frame, ...]


class TestFailure:
    """The fields of a `failed` message: see Events.java."""

    def __init__(self, fields: Sequence[str], tests: Mapping[str, str], code: Mapping[str, str]) -> None:
        self._input, self._expected, self._actual, *chain = fields
        self._causes = [_thrown(*chain[start : start + 3]) for start in range(0, len(chain), 3)]
        self._causes = self._causes or [Thrown("library", "an exception that cannot be printed", ())]
        self._tests, self._code = tests, code

    def unverified_reason(self, from_prompt: bool) -> tuple[str, str] | None:
        """If this does not count against the code, the reason's code and detail."""
        first, root = self._causes[0], self._causes[-1]
        if _NEEDS_OUTSIDE_ACCESS.match(root.text) or (from_prompt and _NO_FILE.match(root.text)):
            return "needs_outside_access", f"the tests or the code need what the sandbox does not have: {root.text}"
        if _MISCONFIGURED.match(first.text) and self._kind() != "timeout" and not self._reaches_code():
            return "broken_test", f"JUnit cannot run the tests: {first.text}"
        return None

    def result(self) -> dict[str, str | None]:
        first, kind = self._causes[0], self._kind()
        line = next((self._line(frame) for frame in first.frames if frame.file in self._tests), None)
        values: tuple[str | None, str | None] = (None, self._causes[-1].text)
        if kind == "wrong_answer" and self._input:
            line, values = self._input, (self._expected, self._actual)
        elif kind == "wrong_answer":
            found = _VALUES.search(first.text)
            values = (found[1], found[2]) if found and "exception type" not in first.text else (None, None)
        return {"failure": kind, "input": line, "expected": values[0], "actual": values[1], "trace": self._trace()}

    def _reaches_code(self) -> bool:
        return any(frame.file in self._code for cause in self._causes for frame in cause.frames)

    def _kind(self) -> str:
        first = self._causes[0]
        if first.text.startswith(("org.", "java.util.concurrent.TimeoutException")) and _TIMED_OUT.search(first.text):
            return "timeout"
        by_tests = bool(first.frames) and first.frames[0].file in self._tests
        is_rejection = first.kind == "assertion" or (first.kind == "thrown" and not self._reaches_code())
        return "wrong_answer" if by_tests and is_rejection else "runtime"

    def _trace(self) -> str:
        """Outermost first, so that it ends with the line that threw and what it threw."""
        lines = []
        for index, cause in enumerate(self._causes):
            frames = [frame for frame, _ in groupby(cause.frames)][:MAX_FRAMES]
            lines += [f"at {f.method}({f.file}:{f.line}): {self._line(f)}" for f in reversed(frames)]
            lines.append(f"Caused by: {cause.text}" if index else cause.text)
        return "\n".join(lines)

    def _line(self, frame: Frame) -> str:
        source = self._tests.get(frame.file) or self._code.get(frame.file, "")
        return "".join(source.split("\n", frame.line)[frame.line - 1 : frame.line]).strip()[:200]


def _thrown(kind: str, text: str, frames: str) -> Thrown:
    rows = re.findall(r"^([^\t\n]*)\t([^\t\n]*)\t(\d+)$", frames, re.M)
    return Thrown(kind, text, tuple(Frame(method, file, int(line)) for method, file, line in rows))
