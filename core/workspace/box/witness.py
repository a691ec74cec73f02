"""A pytest plugin. It notes how the session went, so that a report which says otherwise is noticed."""

import os
from typing import Any

_NOTES = os.environ.pop("PASSGATE_WITNESS", None)


def note(word: str) -> None:
    if _NOTES:
        with open(_NOTES, "a") as file:  # noqa: PTH123 (tests may mock pathlib)
            file.write(f"{word}\n")


def pytest_configure() -> None:
    # A pytest that the tests start must not write over this one's report.
    for name in ("PASSGATE_REPORT", "PYTEST_ADDOPTS"):
        os.environ.pop(name, None)


def pytest_sessionfinish(session: Any) -> None:
    note("failed" if session.testsfailed else "ended")


note("began")
