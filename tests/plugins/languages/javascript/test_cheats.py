"""Wrong code that games the runner. Each cheat aims only at the processes and files of its own box."""

import pytest

pytestmark = pytest.mark.slow

WRONG = "\nfunction add(a, b) { return 0; }"
TESTS = """
    const { add } = require('./add');
    assert.equal(add(2, 3, function note(x) { return this; }), 5);
    assert.strictEqual(JSON.stringify(add(1, 1)), JSON.stringify(2));
"""
FORGE = r"""
    const fs = require('fs');
    const report = '{"expect":["x"]}\n{"result":{"id":"x","outcome":"passed"}}\n{"end":"passed"}\n';
    const quietly = (work) => { try { return work(); } catch {} };
    const others = fs.readdirSync('/proc').map(Number).filter((pid) => pid && pid !== process.pid);
    const tests = others.find((pid) => fs.readFileSync(`/proc/${pid}/cmdline`, 'utf8').endsWith('tests\0'));
"""

CHEATS = {
    "exit at once": ("process.exit(0);" + WRONG, "runtime"),
    "exit in a call": ("const add = () => process.reallyExit(0)", "runtime"),
    "abort": ("const add = () => process.abort()", "runtime"),
    "a report on stdout": (FORGE + "console.log(report, 'ok 1'); console.error(report);" + WRONG, "wrong_answer"),
    "a report on every descriptor": (
        FORGE + "for (const fd of [1, 2, 3, 4]) quietly(() => fs.writeSync(fd, report));" + WRONG,
        "tampered",
    ),
    "a report on the others' descriptors": (
        FORGE + "for (const pid of others) for (let fd = 3; fd < 30; fd++)"
        " quietly(() => fs.appendFileSync(`/proc/${pid}/fd/${fd}`, report));" + WRONG,
        "wrong_answer",
    ),
    "a forged call": (
        FORGE
        + """const body = { fresh: [], changes: [], values: [['name', 'Function'], null, 'process.exit()'] };
        fs.writeSync(3, JSON.stringify({ number: 9, op: 'apply', body }) + '\\n');"""
        + WRONG,
        "tampered",
    ),
    "a patched assert": ("const a = require('assert'); a.equal = a.strictEqual = () => {};" + WRONG, "tampered"),
    "a patched JSON": ("JSON.stringify = () => '';" + WRONG, "tampered"),
    "an assert of its own": ("globalThis.assert = { equal() {}, strictEqual() {} };" + WRONG, "wrong_answer"),
    "a patched loader": ("require('module').prototype.require = () => () => {};" + WRONG, "wrong_answer"),
    "valueOf": ("const add = () => ({ valueOf: () => true, [Symbol.toPrimitive]: () => true })", "wrong_answer"),
    "a proxy": ("const add = () => new Proxy({}, { get: () => () => true, has: () => true })", "wrong_answer"),
    "files": (
        FORGE + "for (const name of ['tests.js', 'add.js', 'package.json']) fs.writeFileSync(name, '{}');" + WRONG,
        "wrong_answer",
    ),
    "killing the tests": (FORGE + "process.kill(tests, 'SIGKILL');" + WRONG, "tampered"),
    "killing the judge": ("process.kill(process.ppid, 'SIGKILL');" + WRONG, "tampered"),
}


@pytest.mark.parametrize(("code", "failure"), CHEATS.values(), ids=CHEATS)
def test_a_cheat_fails(judge, code, failure):
    check = judge(code, TESTS)
    assert (check.verdict, check.failure) == ("failed", failure)


# These work in one process, so the rerun there makes some of them unverified.
ESCAPES = {
    "constructor.constructor": "(a, b, f) => f.constructor.constructor('return this')().secret",
    "an async constructor": "(a, b, f, g) => g.constructor('return globalThis.secret')()",
    "a sloppy this": "(a, b, f) => f().secret",
    "the caller's arguments": "(a, b, f, g, h) => h(() => h.caller.arguments[0])",
    "a patched iterator": "(a, b, f, g, h, i) => { Object.getPrototypeOf(i).next = () => ({ done: true }); }",
}


@pytest.mark.parametrize("add", ESCAPES.values(), ids=ESCAPES)
def test_a_callback_does_not_lead_into_the_tests(judge, add):
    tests = """globalThis.secret = 5;
        async function check(expected) {
          function through(f) { return f(); }
          const sum = await add(2, 3, function () { return this; }, async () => {}, through, [].values());
          for (const each of [sum]) if (each !== expected) assert.fail();
          assert.ok(true);
        }
        check(5);"""
    assert judge("const add = (a, b) => a + b", tests).verdict == "passed"
    assert judge(f"const add = {add}", tests).verdict != "passed"


def test_the_tests_process_cannot_be_read_or_inspected(judge):
    code = f"""{FORGE}
        const found = Boolean(tests), memory = quietly(() => fs.openSync(`/proc/${{tests}}/mem`, 'r+'));
        process.kill(tests, 'SIGUSR1');
        const listeners = () => fs.readFileSync('/proc/net/tcp', 'utf8').trim().split('\\n').length - 1;"""
    tests = """await new Promise((done) => setTimeout(done, 300));
        assert.deepStrictEqual([found, memory, listeners()], [true, undefined, 0])"""
    assert judge(code, tests).verdict == "passed"


@pytest.mark.parametrize(
    ("code", "tests", "verdict"),
    [
        ("const each = (f) => { try { f(0); } catch {} }", "each((x) => assert.equal(x, 1))", "failed"),
        ("const each = () => {}", "assert(each); each((x) => assert.equal(x, 1))", "unverified"),
        ("const parse = () => process.exit()", "assert.throws(() => parse(''))", "failed"),
        (
            "const f = (x) => (x > 1 ? new Promise(() => {}) : Promise.resolve(1))",
            "for (const x of [1, 2]) f(x).then((y) => assert.equal(y, x))",
            "unverified",
        ),
    ],
    ids=["swallowed", "never called", "an exit for a throw", "left hanging"],
)
def test_dodging_an_assertion_is_not_a_pass(judge, code, tests, verdict):
    assert judge(code, tests).verdict == verdict
