"""The job that judges a JavaScript candidate, and what its box must hold."""

from importlib.resources import files

from passgate.checks import Candidate, VisibleTests
from passgate.jobs import Environment, Job

_BOX = "passgate.plugins.languages.javascript.box"

# The scripts reach node on its command line, so that there is no file for the code to change.
_BUNDLE = """((outer, scripts, loaded = {}) => (function require(name) {
  if (!scripts[name]) return outer(name);
  if (!loaded[name]) scripts[name](require, (loaded[name] = { exports: {} }), loaded[name].exports);
  return loaded[name].exports;
})('./main'))(require, {%s})"""


def _runner() -> str:
    scripts = (
        f"'./{file.name.removesuffix('.js')}'(require, module, exports) {{'use strict';\n{file.read_text('utf-8')}}}"
        for file in sorted(files(_BOX).iterdir(), key=lambda file: file.name)
        if file.name.endswith(".js")
    )
    return f"{(files(_BOX) / 'runner.py').read_text('utf-8')}\nPROGRAM = {_BUNDLE % ','.join(scripts)!r}\n"


ENVIRONMENT = Environment(
    name="javascript", apt=("nodejs",), modules=((f"{_BOX}.runner", _runner()),), entry=f"{_BOX}.runner"
)


def build_job(candidate: Candidate, tests: VisibleTests) -> Job:
    payload = {
        "code": candidate.code,
        "files": dict(candidate.files),
        "tests": "\n".join(case.code for case in tests.cases),
        "fromPrompt": tests.source == "prompt",
    }
    return Job(environment=ENVIRONMENT, payload=payload)
