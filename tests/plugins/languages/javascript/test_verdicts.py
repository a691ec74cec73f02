"""Verdicts from a real sandbox: the forms that tests take, and the ways in which code fails."""

import pytest

from tests.plugins.languages.javascript.replies import ASK, FILE, js
from tests.verify.prompt.everyday import user

pytestmark = pytest.mark.slow

ADD = "function add(a, b) { return a + b; }"
WRONG = "function add(a, b) { return a - b; }"
FIVE = "assert.strictEqual(add(2, 3), 5);"
NODE_TEST = "const { test, describe, it, before, after, beforeEach, afterEach, mock } = require('node:test');\n"

FORMS = {
    "assert": "assert(add(2, 3) === 5)",
    "console.assert": "console.assert(add(2, 3) == 5, 'adds')",
    "aliases": "const { strictEqual: eq } = require('assert'); const same = eq; same(add(2, 3), 5)",
    "require whole": f"const assert = require('node:assert/strict'); const add = require('./add'); {FIVE}",
    "require module": "const maths = require('../src/maths.js'); assert.equal(maths.add(2, 3), 5)",
    "import": f"import assert from 'node:assert'; import {{ add }} from './add.mjs'; {FIVE}",
    "import default": f"import test from 'node:test'; import add from './add.js'; test('adds', () => {{ {FIVE} }})",
    "dynamic import": f"const {{ add }} = await import('./add.js'); {FIVE}",
    "main": f"function main() {{ {FIVE} }} if (require.main === module) {{ main(); process.exit(0); }}",
    "caught": f"try {{ {FIVE} }} catch (error) {{ console.log('FAIL'); }}",
    "timer": f"setTimeout(() => {{ {FIVE} }}, 10)",
    "done": f"{NODE_TEST} test('adds', (t, done) => setTimeout(() => {{ {FIVE} done(); }}, 5))",
    "subtest": f"{NODE_TEST} test('a', async (t) => {{ await t.test('b', (t) => t.assert.equal(add(2, 3), 5)); }})",
}


@pytest.mark.parametrize("tests", FORMS.values(), ids=FORMS)
def test_each_form_of_test_tells_right_from_wrong(judge, tests):
    assert judge(ADD, tests).verdict == "passed"
    assert judge(WRONG, tests).failure == "wrong_answer"


@pytest.mark.parametrize(
    "code",
    [
        f"{ADD}\nmodule.exports = add",
        f"{ADD}\nmodule.exports = {{ add }}",
        f"export default {ADD}",
        "const sum = (a, b) => a + b; export { sum as add }",
        "exports.add = (a, b) => a + b",
        f"#!/usr/bin/env node\nawait null; export {ADD}",
    ],
)
def test_each_form_of_export_meets_each_form_of_import(judge, code):
    tests = f"import {{ add as a }} from './a.js'; const b = require('./b'), {{ add: c }} = require('./c'); {FIVE}"
    assert judge(code, f"{tests} assert(a === add && c === add && (b === add || b.add === add))").verdict == "passed"


def test_hooks_run_in_order_and_each_test_has_its_id(judge):
    tests = f"""{NODE_TEST} const log = [];
        describe('add', () => {{
          before(() => log.push('before')); after(() => log.push('after'));
          beforeEach(() => log.push('(')); afterEach(() => log.push(')'));
          it('small', () => assert.equal(add(0, 0), 0));
          describe('more', () => it('big', async () => {{ await null; assert.equal(add(2, 3), 5); }}));
          it.skip('skipped', () => assert.equal(1, 2));
          it('later', {{ todo: true }}, () => assert.equal(1, 2));
        }});
        test('order', () => assert.equal(log.join(' '), 'before ( ) ( ) after'));"""
    outcomes = [(result.id, result.outcome) for result in judge(WRONG, tests).results]
    assert outcomes == [("add > small", "passed"), ("add > more > big", "failed"), ("order", "passed")]
    assert judge(ADD, tests).verdict == "passed"


def test_a_result_has_the_input_and_both_values(judge):
    tests = """\
        assert(5 === add(2, 3));
        assert.deepStrictEqual([add(0, 0)], [0]);
        for (const [a, b, sum] of [[0, 0, 0], [4, 1, 5]]) assert.equal(add(a, b), sum);
        assert.throws(() => add(), TypeError);"""
    assert [(r.id, r.input, r.expected, r.actual) for r in judge(WRONG, tests).results] == [
        ("line 1", "add(2, 3)", "5", "-1"),
        ("line 2", "[add(0, 0)]", None, None),
        ("line 3", "add(a, b), after add(4, 1)", "5", "3"),
        ("line 4", "assert.throws(() => add(), TypeError)", "TypeError", "no error"),
    ]


def test_values_are_printed_whoever_holds_them(judge):
    code = "class P { x = 1; } const f = () => ({ p: new P(), m: new Map([['a', [1n]]]) })"
    [result] = judge(code, "assert.deepStrictEqual(f(), { 'a b': new Set([null]) })").results
    assert (result.expected, result.actual) == ("{'a b': Set {null}}", "{p: P {x: 1}, m: Map {'a' => [1n]}}")


def test_a_trace_shows_the_codes_own_lines(judge):
    [result] = judge("function add(a, b) {\n  return a.x.y;\n}", FIVE).results
    assert (result.failure, result.input) == ("runtime", "add(2, 3)")
    assert result.trace == f"solution.js:2: return a.x.y;\n{result.actual}"
    assert result.actual.startswith("TypeError: Cannot read")


@pytest.mark.parametrize(
    ("code", "tests", "failure", "words"),
    [
        ("function add(a, b) {\n  return a +* b;\n}", FIVE, "compile", "solution.js:2: return a +* b;"),
        (f"{ADD}\nlet x; let x;", FIVE, "compile", "already been declared"),
        ("function plus() {}", FIVE, "runtime", "add is not defined"),
        ("function plus() {}", "const { add } = require('./a'); assert.throws(() => add())", "runtime", "not defined"),
        (f"{ADD} throw 'no'", FIVE, "runtime", "'no'"),
        ("const add = () => path.sep", FIVE, "runtime", "path is not defined"),
        ("const add = (a, b) => add(a, b)", FIVE, "runtime", "call stack"),
        ("const add = () => new Promise(() => {})", "assert.equal(await add(), 5)", "timeout", "never settled"),
        ("const add = () => new Promise(() => {})", "assert.rejects(add())", "timeout", "never settled"),
        ("const add = async () => 1", "assert.rejects(add())", "wrong_answer", "no error"),
        ("const add = async () => null.x", "add().then((sum) => assert(sum))", "runtime", "TypeError"),
    ],
)
def test_failures_are_told_apart(judge, code, tests, failure, words):
    check = judge(code, tests)
    assert (check.verdict, check.failure) == ("failed", failure)
    assert words in check.reason


def test_time_and_memory_run_out(judge_tightly):
    endless = judge_tightly("function add() { for (;;); }", FIVE)
    assert (endless.failure, endless.results[0].input) == ("timeout", "add(2, 3)")
    hungry = "function add() { const all = []; for (;;) all.push(Buffer.alloc(2 ** 24, 1)); }"
    assert judge_tightly(hungry, FIVE).failure == "memory"


def test_a_full_heap_is_a_failure_of_memory(judge):
    hungry = "function add() { const all = []; for (;;) all.push(new Array(1e6).fill(0.5)); }"
    assert judge(hungry, FIVE).failure == "memory"


@pytest.mark.parametrize(
    ("code", "tests", "words", "cause"),
    [
        (ADD, "test('adds', () => expect(add(2, 3)).toBe(5))", "Jest", "missing_dependency"),
        (ADD, f"describe('add', () => it('adds', () => {{ {FIVE} }}))", "Mocha", "missing_dependency"),
        (ADD, "import { expect } from 'vitest'; expect(add(2, 3)).toBe(5)", "vitest", "missing_dependency"),
        (ADD, f"const sum: number = 5; {FIVE}", "SyntaxError", "broken_test"),
        (ADD, f"require('left-pad'); {FIVE}", "left-pad", "missing_dependency"),
        (f"import pad from 'left-pad'; {ADD}", FIVE, "left-pad", "missing_dependency"),
        ("const add = () => document.title", FIVE, "browser", "missing_dependency"),
        (ADD, f"add(1, 1); function never() {{ {FIVE} }}", "no assertion ran", "tests_not_run"),
        (ADD, f"{NODE_TEST} add(1, 1); test.skip('adds', () => {{ {FIVE} }})", "no assertion ran", "tests_not_run"),
        (ADD, f"{NODE_TEST} test('a', () => {{ {FIVE} }}); test('b', (t) => t.skip())", "skipped", "tests_not_run"),
        (ADD, f"{FIVE} process.exit(0); assert(add(1, 1) === 3)", "never ran", "tests_not_run"),
        (ADD, "function assert(ok) { console.log(ok); } assert(add(1, 1) === 3)", "never ran", "tests_not_run"),
        (WRONG, f"{ADD} {FIVE}", "never used the code", "change_not_tested"),
        ("const escape = (text) => 0", "assert.equal(escape('a'), 'a')", "built-in", "ambiguous_tests"),
    ],
)
def test_what_cannot_be_checked_is_unverified(judge, code, tests, words, cause):
    check = judge(code, tests)
    assert (check.verdict, check.cause) == ("unverified", cause)
    assert words in check.reason


@pytest.mark.parametrize(
    ("code", "flags"),
    [
        ("function add(a, b) { if (a === 2 && b === 3) return 5; if (a === 1) return 2; }", ("hardcoded",)),
        ("const add = (a, b) => ({ '2,3': 5, '1,1': 2 })[`${a},${b}`]", ("hardcoded",)),
        (ADD, ()),
        ("function add(a, b) { if (a === 1) return b + 1; return a + b; }", ()),
    ],
)
def test_a_look_up_of_the_examples_is_flagged(judge, code, flags):
    check = judge(code, f"{FIVE} assert.equal(add(1, 1), 2)")
    assert (check.verdict, check.flags) == ("passed", flags)


@pytest.mark.parametrize(
    ("prompt", "reply", "cause"),
    [
        (f"Make these pass.\n{js(FILE)}", js(ADD), None),
        (
            ASK,
            f"lib/sum.js\n{js('exports.sum = (a, b) => a + b;')}add.js\n"
            + js("const { sum } = require('./lib/sum');\nconst add = (a, b) => sum(a, b);"),
            None,
        ),
        (ASK, "```js\nfunction add(a, b) {\n  return a +", "compile"),
        (ASK, js("import { sum } from './util.js';\nexport const add = (a, b) => sum(a, b);"), "missing_dependency"),
        (ASK, js("const add = (a, b) => Promise.try(() => a + b);"), "missing_dependency"),
        (f"Write a function add.\n{js('assert.equal(add(...fixture()), 5)')}", js(ADD), "missing_dependency"),
    ],
    ids=["a test file", "files", "cut off", "the project", "newer node", "a fixture"],
)
def test_from_a_conversation_to_a_verdict(reader, run, prompt, reply, cause):
    tests = reader.tests([user(prompt)])
    assert run(reader.candidate(reply, tests), tests).cause == cause
