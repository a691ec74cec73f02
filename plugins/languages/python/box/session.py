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
from passgate.plugins.languages.python.box.assertions import RECORDER, Assertion, Recorder
from passgate.plugins.languages.python.box.errors import (
    TEST_MODULE,
    Halt,
    Report,
    describe_error,
    format_frames,
    safe_repr,
    truncate,
    unverified,
)
from passgate.plugins.languages.python.box.inventory import Case, Inventory
from passgate.plugins.languages.python.box.judge_peer import Call
from passgate.plugins.languages.python.box.scope import Scope

Details = dict[str, str | None]


class CandidateHost(Protocol):
    """The candidate, wherever it runs."""

    halt: Halt | None
    last_call: Call | None

    def load(self, code: str, files: dict[str, str], classes: list[str]) -> tuple[Any, ...]: ...

    def import_file(self, module: str) -> Any: ...

    def supply_implicit_names(self, code: str) -> None:
        """Give the code the names that LeetCode would."""

    def solve(self, plan: str) -> Any:
        """Make the calls of one of a problem's examples."""

    def trace_of(self, error: BaseException) -> str | None:
        """The candidate's own frames, or None if the exception did not come from it."""


class Session:
    def __init__(
        self, payload: Mapping[str, Any], inventory: Inventory, candidate: CandidateHost, report: Report
    ) -> None:
        self.payload, self.inventory, self.candidate, self.report = payload, inventory, candidate, report
        self.recorder = Recorder(inventory.bound)
        self.module = ModuleType(TEST_MODULE)
        self.sources = {case.file: case.code for case in inventory.cases}
        self.scope: Scope | None = None
        self.current: str | None = None
        self.ids = Counter(case.id for case in inventory.cases)
        self.problems = {case["id"]: case for case in payload["cases"] if "plan" in case}
        self.calls: list[Call] = []
        """The calls that were made for those."""
        self.passed = 0
        self.failures: list[Details] = []
        self.inconclusive: Halt | None = None
        """Why the run proves nothing, should no test fail."""

    def run(self, run_suite: Callable[["Session", Case], None]) -> None:
        """Report every test. Raises Halt if they cannot all be run."""
        cases = self.inventory.cases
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
            raise unverified("change_not_tested", "the tests never used the code")
        if not self.passed:
            self.mark_inconclusive("tests_not_run", "no test ran")

    def mark_inconclusive(self, code: str, reason: str) -> None:
        self.inconclusive = self.inconclusive or unverified(code, reason)

    def _load(self) -> Scope:
        code, files = self.payload["code"], self.payload["files"]
        if self.problems:
            self.candidate.supply_implicit_names("\n".join([code, *files.values()]))
        loaded = self.prepare(lambda: self.candidate.load(code, files, self.inventory.data_classes(code)))
        if type(loaded[0]) is str:
            raise Halt("compile" if loaded[0] == "compile" else "tampered", truncate(str(loaded[1]), 2000))
        self.scope = Scope(self.inventory, self.payload["context"], loaded, files, self.candidate.import_file)
        return self.scope

    def attempt(self, action: Callable[[], Any]) -> tuple[Any, BaseException | None]:
        try:
            return action(), None
        except BaseException as error:
            if isinstance(error, Halt) and not self.candidate.halt:
                raise
            return None, error
        finally:
            if self.candidate.halt:
                raise self.candidate.halt

    def prepare(self, action: Callable[[], Any], needs_candidate: bool = True) -> Any:
        """Do something that is not a test, and without which the tests cannot go on."""
        value, error = self.attempt(action)
        if error is None:
            return value
        details = self.explain(error)
        if not needs_candidate and not isinstance(error, NameError) and not (self.scope and self.scope.touched):
            raise unverified("broken_test", f"the tests are broken: {describe_error(error)}")
        raise Halt(details["failure"] or "runtime", details["trace"] or "")

    def _compile(self, case: Case) -> CodeType:
        try:
            return self.recorder.compile(case)
        except (SyntaxError, RecursionError) as error:
            raise unverified("broken_test", f"the tests do not compile: {case.id}: {error}") from None

    def run_setup(self, case: Case) -> None:
        code = self._compile(case)
        self.prepare(lambda: exec(code, vars(self.module)), needs_candidate=False)

    def unique(self, name: str) -> str:
        """An id for a suite's test, whose name another suite may have used."""
        self.ids[name] += 1
        return name if self.ids[name] == 1 else f"{name} ({self.ids[name]})"

    def start(self, test: str, text: str) -> None:
        self.current = test
        self.recorder.count, self.recorder.last, self.candidate.last_call = 0, None, None
        self.report({"start": test, "input": truncate(text)})

    def finish(self, outcome: str, details: Details) -> None:
        if self.candidate.halt:
            raise self.candidate.halt
        result = {"id": self.current, "outcome": outcome, **details}
        self.current = None
        self.passed += outcome == "passed"
        if outcome == "failed":
            self.failures.append(result)
        self.report({"result": result})

    def _run_assert(self, case: Case) -> None:
        known = len(self.recorder.assertions)
        code = self._compile(case)
        simple = [type(statement) for statement in case.tree.body] == [ast.Assert]
        assertion = self.recorder.assertions[known] if simple else None
        text = assertion.input() if assertion else truncate(case.code.strip())
        self.start(case.id, text)
        _, error = self.attempt(lambda: exec(code, vars(self.module)))
        if error is not None:
            self.finish("failed", {"input": text} | self.explain(error))
        elif not self.recorder.count:
            self.mark_inconclusive("tests_not_run", f"no assertion ran in {case.id}")
            self.finish("skipped", {"input": text})
        elif assertion and self.recorder.last and self.recorder.last[0] is assertion:
            values = self.recorder.last[1]
            self.finish(
                "passed", {"input": text, "expected": assertion.expectation(values), "actual": assertion.actual(values)}
            )
        else:
            self.finish("passed", {"input": text})

    def _run_example(self, case: Case) -> None:
        expected, namespace, output = case.expected or "", vars(self.module), io.StringIO()
        match case.tree.body:
            case [ast.Expr(expression)]:
                code = compile(ast.Expression(expression), case.file, "eval", dont_inherit=True)
            case _:
                code = self._compile(case)
        details: Details = {"input": truncate(case.code.strip()), "expected": truncate(expected.strip()) or "None"}
        self.start(case.id, case.code.strip())
        with redirect_stdout(output):
            value, error = self.attempt(lambda: eval(code, namespace))
        printed, wanted = output.getvalue(), examples.expected_exception(expected)
        if error is not None:
            if wanted and examples.exception_matches(error, *wanted):
                self.finish("passed", details | {"actual": describe_error(error)})
            else:
                self.finish("failed", self.explain(error) | details)
            return
        details["actual"] = truncate(printed.rstrip()) if printed and value is None else safe_repr(value)
        matched, error = self.attempt(lambda: not wanted and examples.matches(value, printed, expected, namespace))
        if matched is None and error is None:
            self.mark_inconclusive("ambiguous_tests", f"the result that {case.id} expects could not be understood")
            self.finish("skipped", details)
        elif matched:
            self.finish("passed", details)
        else:
            self.finish("failed", details | {"failure": "wrong_answer"})

    def _run_problem(self, problem: Mapping[str, Any]) -> None:
        plan = problem["plan"]
        if plan is None:
            raise unverified("ambiguous_reply", "the code could not be read outside the sandbox")
        text = answers.call_text(problem)
        details: Details = {"input": truncate(text), "expected": truncate(problem["expected"])}
        self.start(problem["id"], text)
        value, error = self.attempt(lambda: self.candidate.solve(json.dumps(plan)))
        if error is not None:
            if reason := answers.input_mismatch(error, problem):
                raise unverified("ambiguous_tests", reason)
            self.finish("failed", self.explain(error) | details)
            return
        details["actual"] = safe_repr(value)
        matched = answers.is_answer_correct(value, problem)
        if matched is None:
            self.mark_inconclusive(
                "ambiguous_tests", f"the answer to {problem['id']} differs only in a way that may not matter"
            )
            self.finish("skipped", details)
        elif matched:
            self.calls += answers.calls(plan, value)
            self.finish("passed", details)
        else:
            self.finish("failed", details | {"failure": "wrong_answer"})

    def explain(self, error: BaseException) -> Details:
        """The fields of a failed result. Raises Halt if the failure is not the candidate's."""
        call = self.candidate.last_call
        theirs = self.candidate.trace_of(error)
        follows_a_failure = isinstance(error, NameError) and self.failures and error.name in self.inventory.bound
        if not follows_a_failure and (halt := triage.unverifiable_cause(error, theirs is not None, self.scope)):
            raise halt
        failure = triage.failure_of(error, theirs is not None)
        trace = format_frames(error, self.sources) + (theirs or "") + describe_error(error)
        details: Details = {"failure": failure, "actual": describe_error(error), "trace": trace}
        places = list(walk_tb(error.__traceback__))
        ours = [(frame.f_code.co_filename, line) for frame, line in places if frame.f_code.co_filename in self.sources]
        assertion = self.recorder.assertion_at(*ours[-1]) if ours else None
        if call:
            details["input"] = call.text()
        if assertion:
            details |= self._assertion_details(assertion, failure, call)
        elif failure == "wrong_answer":
            # unittest's assertEqual and its kin name their arguments so.
            for frame, _ in places:
                if "__unittest" in frame.f_globals and {"first", "second"} <= frame.f_locals.keys():
                    first, second = frame.f_locals["first"], frame.f_locals["second"]
                    if call and call.result is second and call.result is not first:
                        first, second = second, first
                    return details | {"actual": safe_repr(first), "expected": safe_repr(second)}
        return details

    def _assertion_details(self, assertion: Assertion, failure: str, call: Call | None) -> Details:
        last = self.recorder.last
        values = last[1] if last and last[0] is assertion and failure == "wrong_answer" else ()
        details: Details = {"expected": assertion.expectation(values), "input": assertion.input()}
        if values:
            details["actual"] = assertion.actual(values)
        if call and not assertion.has_literal_input():
            if values and call.result is not values[assertion.sides()[2]]:
                # The assertion is about something derived from the result, or about a changed argument.
                details["input"] = truncate(
                    f"{assertion.input()}, after {call.text()} returned {safe_repr(call.result)}"
                )
            else:
                details["input"] = call.text()
        return details
