"""A pytest plugin. It notes how the session went, so that a report which says otherwise is noticed."""

import os
import time
from pathlib import Path
from typing import Any

_NOTES = os.environ.pop("PASSGATE_WITNESS", None)


def note(word: str) -> None:
    if _NOTES:
        with open(_NOTES, "a") as file:  # noqa: PTH123 (tests may mock pathlib)
            file.write(f"{word}\n")


def pytest_configure() -> None:
    # A pytest that the tests start must not write over this one's report.
    os.environ.pop("PYTEST_ADDOPTS", None)
    report = os.environ.pop("PASSGATE_REPORT", "")
    if Path(report).is_file():  # the command has run pytest before
        Path(report).rename(f"{report}.{time.monotonic_ns()}.xml")


def pytest_sessionstart() -> None:
    note("began")


def pytest_keyboard_interrupt() -> None:
    note("interrupted")  # also by pytest.exit(), which can choose the status 0


def pytest_sessionfinish(session: Any) -> None:
    note("failed" if session.testsfailed else "ended")
