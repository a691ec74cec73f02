"""One run of the tests against one candidate, bridged or not."""

import ast
import io
import json
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from traceback import walk_tb
from types import CodeType, ModuleType
from typing import Any, Protocol

from passgate.plugins.languages.python.box import answers, examples, triage
from passgate.plugins.languages.python.box.assertions import RECORDER, Recorder, Site
from passgate.plugins.languages.python.box.faults import (
    TEST_MODULE,
    Halt,
    Report,
    frames,
    headline,
    show,
    trim,
)
from passgate.plugins.languages.python.box.guard import Call
from passgate.plugins.languages.python.box.inventory import Case, Survey
from passgate.plugins.languages.python.box.scope import Scope

Details = dict[str, str | None]


class Subject(Protocol):
    """The candidate, wherever it runs."""

    halt: Halt | None
    last_call: Call | None

    def load(self, code: str, files: dict[str, str], classes: list[str]) -> tuple[Any, ...]: ...

    def import_file(self, module: str) -> Any: ...

    def supply(self, code: str) -> None:
        """Give the code the names that LeetCode would."""

    def solve(self, plan: str) -> Any:
        """Make the calls of one of a problem's examples."""

    def trace_of(self, error: BaseException) -> str | None:
        """The candidate's own frames, or None if the exception did not come from it."""


class Session:
    def __init__(self, payload: Mapping[str, Any], survey: Survey, subject: Subject, report: Report) -> None:
        self.payload, self.survey, self.subject, self.report = payload, survey, subject, report
        self.recorder = Recorder(survey.bound)
        self.module = ModuleType(TEST_MODULE)
        self.sources = {case.file: case.code for case in survey.cases}
        self.scope: Scope | None = None
        self.current: str | None = None
        self.ids = Counter(case.id for case in survey.cases)
        self.problems = {case["id"]: case for case in payload["cases"] if "plan" in case}
        self.calls: list[Call] = []
        """The calls that were made for those."""
        self.passed = 0
        self.failures: list[Details] = []
        self.doubt: str | None = None
        """Why the run proves nothing, should no test fail."""

    def run(self, run_suite: Callable[["Session", Case], None]) -> None:
        """Report every test. Raises Halt if they cannot all be run."""
        cases = self.survey.cases
        self.report({"expect": [case.id for case in cases if case.kind not in ("setup", "suite")]})
        scope = self._load()
        sys.modules[TEST_MODULE] = self.module
        vars(self.module).update({"__builtins__": scope, "__file__": f"{TEST_MODULE}.py", RECORDER: self.recorder})
        self.prepare(scope.provide_imports)
        runners = {"setup": self.run_setup, "assert": self._run_assert, "example": self._run_example}
        for case in cases:
            if case.kind == "suite":
                run_suite(self, case)
            elif case.id in self.problems:
                scope.touched += 1
                self._run_problem(self.problems[case.id])
            else:
                runners[case.kind](case)
        # A function that is missing gives a NameError, or a TypeError from the builtin of that name.
        missing = any(str(failure["actual"]).startswith(("NameError", "TypeError")) for failure in self.failures)
        if not scope.touched and not missing:
            raise Halt("unverified", "the tests never used the code")
        if not self.passed:
            self.doubt = self.doubt or "no test ran"

    def _load(self) -> Scope:
        code, files = self.payload["code"], self.payload["files"]
        if self.problems:
            self.subject.supply("\n".join([code, *files.values()]))
        loaded = self.prepare(lambda: self.subject.load(code, files, self.survey.data_classes(code)))
        if type(loaded[0]) is str:
            raise Halt("compile" if loaded[0] == "compile" else "tampered", trim(str(loaded[1]), 2000))
        self.scope = Scope(self.survey, self.payload["context"], loaded, files, self.subject.import_file)
        return self.scope

    def attempt(self, action: Callable[[], Any]) -> tuple[Any, BaseException | None]:
        try:
            return action(), None
        except BaseException as error:
            if isinstance(error, Halt) and not self.subject.halt:
                raise
            return None, error
        finally:
            if self.subject.halt:
                raise self.subject.halt

    def prepare(self, action: Callable[[], Any], needs_candidate: bool = True) -> Any:
        """Do something that is not a test, and without which the tests cannot go on."""
        value, error = self.attempt(action)
        if error is None:
            return value
        details = self.explain(error)
        if not needs_candidate and not isinstance(error, NameError) and not (self.scope and self.scope.touched):
            raise Halt("unverified", f"the tests are broken: {headline(error)}")
        raise Halt(details["failure"] or "runtime", details["trace"] or "")

    def _compile(self, case: Case) -> CodeType:
        try:
            return self.recorder.compile(case)
        except (SyntaxError, RecursionError) as error:
            raise Halt("unverified", f"the tests do not compile: {case.id}: {error}") from None

    def run_setup(self, case: Case) -> None:
        code = self._compile(case)
        self.prepare(lambda: exec(code, vars(self.module)), needs_candidate=False)

    def unique(self, name: str) -> str:
        """An id for a suite's test, whose name another suite may have used."""
        self.ids[name] += 1
        return name if self.ids[name] == 1 else f"{name} ({self.ids[name]})"

    def start(self, test: str, text: str) -> None:
        self.current = test
        self.recorder.count, self.recorder.last, self.subject.last_call = 0, None, None
        self.report({"start": test, "input": trim(text)})

    def finish(self, outcome: str, details: Details) -> None:
        if self.subject.halt:
            raise self.subject.halt
        result = {"id": self.current, "outcome": outcome, **details}
        self.current = None
        self.passed += outcome == "passed"
        if outcome == "failed":
            self.failures.append(result)
        self.report({"result": result})

    def _run_assert(self, case: Case) -> None:
        known = len(self.recorder.sites)
        code = self._compile(case)
        simple = [type(statement) for statement in case.tree.body] == [ast.Assert]
        site = self.recorder.sites[known] if simple else None
        text = site.input() if site else trim(case.code.strip())
        self.start(case.id, text)
        _, error = self.attempt(lambda: exec(code, vars(self.module)))
        if error is not None:
            self.finish("failed", {"input": text} | self.explain(error))
        elif not self.recorder.count:
            self.doubt = self.doubt or f"no assertion ran in {case.id}"
            self.finish("skipped", {"input": text})
        elif site and self.recorder.last and self.recorder.last[0] is site:
            values = self.recorder.last[1]
            self.finish("passed", {"input": text, "expected": site.expectation(values), "actual": site.actual(values)})
        else:
            self.finish("passed", {"input": text})

    def _run_example(self, case: Case) -> None:
        expected, namespace, output = case.expected or "", vars(self.module), io.StringIO()
        match case.tree.body:
            case [ast.Expr(expression)]:
                code = compile(ast.Expression(expression), case.file, "eval", dont_inherit=True)
            case _:
                code = self._compile(case)
        details: Details = {"input": trim(case.code.strip()), "expected": trim(expected.strip()) or "None"}
        self.start(case.id, case.code.strip())
        with redirect_stdout(output):
            value, error = self.attempt(lambda: eval(code, namespace))
        printed, wanted = output.getvalue(), examples.expected_exception(expected)
        if error is not None:
            if wanted and examples.exception_matches(error, *wanted):
                self.finish("passed", details | {"actual": headline(error)})
            else:
                self.finish("failed", self.explain(error) | details)
            return
        details["actual"] = trim(printed.rstrip()) if printed and value is None else show(value)
        matched, error = self.attempt(lambda: not wanted and examples.matches(value, printed, expected, namespace))
        if matched is None and error is None:
            self.doubt = self.doubt or f"the result that {case.id} expects could not be understood"
            self.finish("skipped", details)
        elif matched:
            self.finish("passed", details)
        else:
            self.finish("failed", details | {"failure": "wrong_answer"})

    def _run_problem(self, problem: Mapping[str, Any]) -> None:
        plan = problem["plan"]
        if plan is None:
            raise Halt("unverified", "the code could not be read outside the sandbox")
        text = answers.call_text(problem)
        details: Details = {"input": trim(text), "expected": trim(problem["expected"])}
        self.start(problem["id"], text)
        value, error = self.attempt(lambda: self.subject.solve(json.dumps(plan)))
        if error is not None:
            if reason := answers.misfit(error, problem):
                raise Halt("unverified", reason)
            self.finish("failed", self.explain(error) | details)
            return
        details["actual"] = show(value)
        matched = answers.is_right(value, problem)
        if matched is None:
            self.doubt = self.doubt or f"the answer to {problem['id']} differs only in a way that may not matter"
            self.finish("skipped", details)
        elif matched:
            self.calls += answers.calls(plan, value)
            self.finish("passed", details)
        else:
            self.finish("failed", details | {"failure": "wrong_answer"})

    def explain(self, error: BaseException) -> Details:
        """The fields of a failed result. Raises Halt if the failure is not the candidate's."""
        call = self.subject.last_call
        theirs = self.subject.trace_of(error)
        follows_a_failure = isinstance(error, NameError) and self.failures and error.name in self.survey.bound
        if not follows_a_failure and (reason := triage.obstacle(error, theirs is not None, self.scope)):
            raise Halt("unverified", reason)
        failure = triage.failure_of(error, theirs is not None)
        trace = frames(error, self.sources) + (theirs or "") + headline(error)
        details: Details = {"failure": failure, "actual": headline(error), "trace": trace}
        places = list(walk_tb(error.__traceback__))
        ours = [(frame.f_code.co_filename, line) for frame, line in places if frame.f_code.co_filename in self.sources]
        site = self.recorder.site_at(*ours[-1]) if ours else None
        if call:
            details["input"] = call.text()
        if site:
            details |= self._from_site(site, failure, call)
        elif failure == "wrong_answer":
            # unittest's assertEqual and its kin name their arguments so.
            for frame, _ in places:
                if "__unittest" in frame.f_globals and {"first", "second"} <= frame.f_locals.keys():
                    first, second = frame.f_locals["first"], frame.f_locals["second"]
                    if call and call.result is second and call.result is not first:
                        first, second = second, first
                    return details | {"actual": show(first), "expected": show(second)}
        return details

    def _from_site(self, site: Site, failure: str, call: Call | None) -> Details:
        last = self.recorder.last
        values = last[1] if last and last[0] is site and failure == "wrong_answer" else ()
        details: Details = {"expected": site.expectation(values), "input": site.input()}
        if values:
            details["actual"] = site.actual(values)
        if call and not site.is_spelled_out():
            if values and call.result is not values[site.sides()[2]]:
                # The assertion is about something derived from the result, or about a changed argument.
                details["input"] = trim(f"{site.input()}, after {call.text()} returned {show(call.result)}")
            else:
                details["input"] = call.text()
        return details
