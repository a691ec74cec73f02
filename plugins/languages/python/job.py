"""The job that judges a Python candidate, and what its box must hold."""

from dataclasses import asdict
from importlib.resources import files

from passgate.checks import Candidate, VisibleTests
from passgate.jobs import Environment, Job

_BOX = "passgate.plugins.languages.python.box"

ENVIRONMENT = Environment(
    name="python",
    apt=("python3-numpy", "python3-pytest"),
    modules=tuple(
        sorted(
            (f"{_BOX}.{file.name.removesuffix('.py')}", file.read_text(encoding="utf-8"))
            for file in files(_BOX).iterdir()
            if file.name.endswith(".py") and file.name != "__init__.py"
        )
    ),
    entry=f"{_BOX}.runner",
)


def job(candidate: Candidate, tests: VisibleTests) -> Job:
    payload = {
        "code": candidate.code,
        "files": dict(candidate.files),
        "context": tests.context,
        "cases": [asdict(case) for case in tests.cases],
    }
    return Job(environment=ENVIRONMENT, payload=payload)
