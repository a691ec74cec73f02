"""The job that judges a Java candidate, and what its box must hold."""

from importlib.resources import files

from passgate.checks import Candidate, VisibleTests
from passgate.jobs import Environment, Job
from passgate.plugins.languages.java.linker import link
from passgate.plugins.languages.java.required_symbols import types_in
from passgate.plugins.languages.java.syntax import parse

_BOX = "passgate.plugins.languages.java.box"
_JVM = "passgate.plugins.languages.java.jvm"


def _sources(package: str, ending: str) -> dict[str, str]:
    found = (file for file in files(package).iterdir() if file.name.endswith(ending) and file.name != "__init__.py")
    return dict(sorted((file.name, file.read_text(encoding="utf-8")) for file in found))


ENVIRONMENT = Environment(
    name="java",
    apt=("default-jdk-headless", "junit5"),
    modules=(
        *((f"{_BOX}.{name.removesuffix('.py')}", text) for name, text in _sources(_BOX, ".py").items()),
        (f"{_BOX}.sources", f"FILES = {_sources(_JVM, '.java')!r}"),
    ),
    entry=f"{_BOX}.runner",
)


def build_job(candidate: Candidate, tests: VisibleTests) -> Job:
    payload = {
        **vars(link(candidate, tests)),
        "asked_for": sorted(types_in(parse(tests.context))),
        "from_prompt": tests.source == "prompt",
    }
    return Job(environment=ENVIRONMENT, payload=payload)
