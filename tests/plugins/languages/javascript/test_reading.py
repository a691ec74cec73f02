"""From a conversation and a reply to a verdict, with every built-in language installed."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passgate.checks import Unverifiable
from tests.verify.prompt.everyday import TURNS, assistant, user


def js(code, tag="js"):
    return f"```{tag}\n{code}\n```\n"


ADD = "function add(a, b) {\n  return a + b;\n}"
BUGGY = ADD.replace("+", "-")
FIVE = "assert.strictEqual(add(2, 3), 5);"
ASK = f"Write a JavaScript function add.\n{js(FIVE)}"
FILE = f"import test from 'node:test';\nimport {{ add }} from './add.js';\n\ntest('adds', () => {{\n  {FIVE}\n}});"

REPLIES = {
    "unfenced": f"Here's the code:\n\n{ADD}\n\nIt's O(1) (constant.",
    "a draft": f"{js('const add = (a, b) => a - b;')}Oops:\n{js('const add = (a, b) => a + b')}",
    "helpers apart": js("const sum = (a, b) => a + b") + js("export const add = (a, b) =>\n  sum(a, b)"),
    "own tests": js(
        f"const assert = require('assert')\n{ADD}\nassert(add(1, 1) === 3)\nconst x = add(null.y)\nfor(;;) add()"
    ),
    "main": js(f"{ADD}\nfunction main() {{ console.log(null.x) }}\nmain()\nif (require.main === module) {{ null.x }}"),
    "usage": js(f"{ADD}\nmodule.exports = add;") + js("const add = require('./add');\nadd(1);") + js("node a.js", "sh"),
    "explained": js(ADD) + js("function add(a, b) {") + js("return a + b;") + js("function add(a, b) { ... }"),
    "a table": js("const T = [];\nfor (let i = 0; i < 9; i++)\n  T.push(i);\nconst add = (a, b) => T[a + b];"),
    "an init": js("let T;\nfunction init() { T = [0] }\ninit();\nconst add = (a, b) => T[0] + (a + b);"),
    "tricky tokens": js("const r = /[/'{]/, s = `${`}`}'`; // it's {\nconst add = (a, b) => r && s && (a + b) / 1;"),
    "files": (
        f"**lib/sum.js**\n{js('exports.sum = (a, b) => a + b;')}"
        + js("// add.js\nconst { sum } = require('./lib/sum');\nconst add = (a, b) => sum(a, b);")
        + f"add.test.js\n{js(FILE.replace('5', '6'))}"
    ),
    "cut off in an example": f"```js\n{ADD}\nconsole.log(add(1,",
}


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_a_reply_becomes_one_program(gate, reply):
    check = gate([user(ASK)], reply)
    assert (check.verdict, check.reason) == ("passed", None)


REQUESTS = {
    "a test file": ([user(f"Make these pass.\n{js(FILE)}")], js(ADD)),
    "unfenced": ([user("Write add in JavaScript.\nassert(add(2, 3) == 5)")], js(ADD)),
    "inline": ([user("Write a function add so that `assert.equal(add(2, 3), 5)` holds.")], js(ADD)),
    "a fix": ([user(f"Fix this.\n{js(BUGGY + FIVE)}")], js(ADD)),
    "a body": ([user(js(f"function add(a, b) {{\n  // TODO\n}}\n{FIVE}"))], "  return a + b;"),
    "a helper": (
        [user(f"Write add, to pass this.\n{js('const id = (x) => x;' + FIVE)}")],
        js(ADD.replace("a + b", "id(a + b)")),
    ),
    "again": ([user(ASK), assistant(js(ADD)), user("Make it faster.")], js(ADD)),
}


@pytest.mark.parametrize(("messages", "reply"), REQUESTS.values(), ids=REQUESTS)
def test_a_real_request_is_gated(gate, messages, reply):
    assert gate(messages, reply).verdict == "passed"
    assert gate(messages, reply.replace("a + b", "a * b")).failure == "wrong_answer"


@pytest.mark.parametrize(
    "reply", ["  return a + b\n}\n\nconsole.log(add(1, 2))", js("const sum = a + b;\nreturn sum;")]
)
def test_a_body_continues_an_open_signature(gate, reply):
    tests = "const testAdd = () => {\n  console.assert(add(2, 3) === 5)\n}\ntestAdd()"
    assert gate([user("/* Add two numbers. */\nconst add = (a, b) => {\n")], reply, tests).verdict == "passed"


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        ("It looks right to me.", "no_code"),
        (js("console.log(add(2, 3));"), "no_code"),
        (js("function plus(a, b) { return a + b; }"), "runtime"),
        ("```js\nfunction add(a, b) {\n  return a +", "compile"),
    ],
)
def test_the_prompts_code_never_stands_in_for_the_replys(gate, reply, failure):
    assert gate([user(f"Improve this.\n{js(ADD)}")], reply, FIVE).failure == failure


EVERYDAY = {
    "explain": ([user(f"What does this test do?\n{js(FILE)}")], "It checks a sum."),
    "write tests": ([user(f"Write more tests like these.\n{js(FILE)}")], js(FILE)),
    "to Jest": ([user(f"Convert these tests to Jest.\n{js(FILE)}")], js("test('a', () => expect(add(2, 3)).toBe(5))")),
    "to TypeScript": ([user(f"Rewrite this in TypeScript.\n{js(ADD + FIVE)}")], js("const add = 1", "ts")),
    "a change": ([user(f"Change add to subtract instead.\n{js(ADD + FIVE)}")], js(BUGGY)),
    "a paste": ([user(js(ADD + FIVE))], "Looks fine."),
    "a trace": ([user(f"Fix this:\n{js(FIVE)}\nAssertionError [ERR_ASSERTION]: no\n    at a.js:1:1")], "Show me add."),
    "a guard": ([user(f"Implement retries in this.\n{js('function get(u) { assert(ok(u)); }')}")], js("let get")),
    "Jest": ([user(f"Write add.\n{js('it(`a`, () => expect(add(2, 3)).toBe(5))')}")], js(BUGGY)),
    "a typed reply": ([user(ASK)], js("function add(a: number, b: number) { return a + b; }", "ts")),
    "a page": ([user(ASK)], js(f"<script>\n{ADD}\n</script>", "html")),
    "a package": ([user(ASK)], js("const _ = require('lodash');\nconst add = (a, b) => _.sum([a, b]);")),
    "newer node": ([user(ASK)], js("const add = (a, b) => [a + b].toSorted()[0];")),
    "the project": ([user(ASK)], js("import { sum } from './util.js';\nexport const add = (a, b) => sum(a, b);")),
    "a fixture": ([user(f"Write a function add.\n{js('assert.equal(add(...fixture()), 5)')}")], js(ADD)),
    "an excerpt": ([user(f"Fix this.\n{js(BUGGY + FIVE)}")], f"Change the line to:\n{js('return a + b;')}"),
    "elided": ([user(f"Fix this.\n{js(BUGGY + FIVE)}")], js("function add(a, b) {\n  a = +a;\n  // ... as before\n}")),
    "a wrong test": (
        [user(f"Fix this.\n{js(ADD + FIVE.replace('5', '6'))}")],
        f"The test is wrong.\n{js(ADD + FIVE)}",
    ),
    "thanks": ([user(ASK), assistant(js(ADD)), user("Thanks! How do I publish it?")], js("npm publish", "sh")),
}


@pytest.mark.parametrize(("messages", "reply"), EVERYDAY.values(), ids=EVERYDAY)
def test_an_everyday_turn_is_not_failed(gate, messages, reply):
    check = gate(messages, reply)
    assert check is None or check.verdict != "failed"


def test_no_everyday_turn_in_another_language_is_failed_as_javascript(gate):
    checks = {name: gate(messages, reply) for name, messages, reply in TURNS}
    assert [name for name, check in checks.items() if check and check.verdict == "failed"] == []


@pytest.mark.parametrize(("tests", "words"), [("assert.equal(add(2, 3), 5", "bracket"), ("const x = 1;", "nothing")])
def test_invalid_tests_are_refused(reader, tests, words):
    with pytest.raises(ValueError, match=words):
        reader.tests([user("Write add.")], tests, "js")


PIECES = [*"\n\n `'\"/\\{}()[];=", "${", "/*", "//", "=>", "\0", "```js\n", "```", "const ", "export ", "import ", "do"]
PIECES += ["add", "return a", "function add(a) {", ADD, FIVE, "require('./a')", "// a.js\n", "Write add in JS.\n"]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@settings(max_examples=500)
@given(texts, texts)
def test_any_text_is_read_or_refused(reader, prompt, reply):
    found = [
        reader.tests([user(prompt), assistant(reply), user("Try again.")]),
        reader.tests([user(prompt)], FIVE, "js"),
    ]
    with suppress(ValueError):
        found.append(reader.tests([user(ASK)], prompt, "js"))
    for tests in filter(None, found):
        with suppress(Unverifiable):
            candidate = reader.candidate(reply, tests)
            assert candidate is None or candidate.code.strip()
