"""From a conversation and a reply to the tests and the program, with every built-in language installed."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passgate.checks import Unverifiable
from tests.plugins.languages.javascript.replies import ADD, ASK, BUGGY, FILE, FIVE, js
from tests.verify.prompt.everyday import TURNS, assistant, user

ARROW = "const add = (a, b) => a + b"
TABLE = "const T = [];\nfor (let i = 0; i < 9; i++)\n  T.push(i);\nconst add = (a, b) => T[a + b];"
INIT = "let T;\nfunction init() { T = [0] }\ninit();\nconst add = (a, b) => T[0] + (a + b);"
TOKENS = "const r = /[/'{]/, s = `${`}`}'`;\n// it's {\nconst add = (a, b) => r && s && (a + b) / 1;"
HELPERS = "const sum = (a, b) => a + b", "export const add = (a, b) =>\n  sum(a, b)"
LOCAL = "function add(a, b) { var sum = a + b; return sum }"
SHADOWED = "const n = 0;\nfunction add(a, b) { [].map((n) => n); return a + b + n }"
PROGRAMS = {
    "unfenced": (f"Here's the code:\n\n{ADD}\n\nIt's O(1) (constant.", ADD),
    "before Markdown": (f"{ARROW}\n\n**Note**: it adds.", ARROW),
    "a draft": (f"{js('const add = (a, b) => a - b;')}Oops:\n{js(ARROW)}", ARROW),
    "helpers apart": ("".join(map(js, HELPERS)), "\n".join(HELPERS)),
    "own tests": (
        js(f"const assert = require('assert')\n{ADD}\nassert(add(1, 1) === 3)\nconst x = add(null.y)\nfor(;;) add()"),
        ADD,
    ),
    "main": (
        js(f"{ADD}\nfunction main() {{ console.log(1) }}\nmain()\nif (require.main === module) {{ null.x }}"),
        ADD,
    ),
    "usage": (
        js(f"{ADD}\nmodule.exports = add;") + js("const add = require('./add');\nadd(1);") + js("node a.js", "sh"),
        f"{ADD}\nmodule.exports = add;",
    ),
    "explained": (js(ADD) + js("function add(a, b) {") + js("return a + b;") + js("function add(a, b) { ... }"), ADD),
    "a table": (js(TABLE), TABLE),
    "an init": (js(INIT), INIT),
    "tricky tokens": (js(TOKENS), TOKENS),
    "tricky tokens among prose": (f"It's this:\n{TOKENS}\nThat's `all", TOKENS),
    "an example with a local's name": (js(f"const sum = null.x\n{LOCAL}"), LOCAL),
    "a name that is also a parameter's": (js(SHADOWED), SHADOWED),
    "cut off in an example": (f"```js\n{ADD}\nconsole.log(add(1,", ADD),
}


@pytest.fixture
def program(reader):
    def read(messages, reply, given=None):
        candidate = reader.candidate(reply, reader.tests(messages, given))
        return candidate and candidate.code.strip()

    return read


@pytest.mark.parametrize(("reply", "expected"), PROGRAMS.values(), ids=PROGRAMS)
def test_a_reply_becomes_one_program(program, reply, expected):
    assert program([user(ASK)], reply) == expected


@pytest.mark.parametrize(
    "code",
    [
        "function add(a, b) {\n  return a +",
        "function add(a, b) {\n  return a +* b;\n}",
        "const add = (a, b) => {\n  return `${a",
        f"{ARROW} +",
        f"{ARROW})",
    ],
)
def test_a_syntax_error_is_left_for_node_to_report(program, code):
    assert program([user(ASK)], js(f"const unused = 1;\n{code}")) == code


def test_files_that_import_each_other_stay_apart(reader):
    main = "// add.js\nconst { sum } = require('./lib/sum');\nconst add = (a, b) => sum(a, b);"
    reply = f"**lib/sum.js**\n{js('exports.sum = (a, b) => a + b;')}{js(main)}add.test.js\n{js(FILE)}"
    candidate = reader.candidate(reply, reader.tests([user(ASK)]))
    assert (candidate.code, candidate.files) == (f"{main}\n", {"lib/sum.js": "exports.sum = (a, b) => a + b;\n"})


@pytest.mark.parametrize(
    ("messages", "code"),
    [
        ([user(f"Make these pass.\n{js(FILE)}")], FILE.replace("\n\n", "\n")),
        ([user("Write add in JavaScript.\nassert(add(2, 3) == 5)")], "assert(add(2, 3) == 5)"),
        ([user("Write a function add so that `assert.equal(add(2, 3), 5)` holds.")], "assert.equal(add(2, 3), 5)"),
        ([user(f"Fix this.\n{js(BUGGY + FIVE)}")], FIVE),
        ([user(ASK), assistant(js(BUGGY)), user("Make it faster.")], FIVE),
    ],
    ids=["a test file", "unfenced", "inline", "a fix", "again"],
)
def test_the_tests_of_a_real_request_are_found(reader, program, messages, code):
    tests = reader.tests(messages)
    assert (tests.language, "\n".join(case.code for case in tests.cases)) == ("javascript", code)
    assert program(messages, js(ADD)) == ADD


def test_a_helper_comes_from_the_prompt(program):
    code = ADD.replace("a + b", "id(a + b)")
    messages = [user(f"Write add, to pass this.\n{js('const id = (x) => x;' + FIVE)}")]
    assert program(messages, js(code)) == f"const id = (x) => x;\n{code}"


def test_a_body_fills_a_stub(program):
    assert program([user(js(f"function add(a, b) {{\n  // TODO\n}}\n{FIVE}"))], "return a + b;") == ADD.replace(
        "  ", ""
    )


@pytest.mark.parametrize(
    ("reply", "body"),
    [
        ("  return a + b\n}\n\nconsole.log(add(1, 2))", "  return a + b"),
        (js("const sum = a + b;\nreturn sum;"), "const sum = a + b;\nreturn sum;"),
    ],
)
def test_a_body_continues_an_open_signature(program, reply, body):
    prompt = "/* Add two numbers. */\nconst add = (a, b) => {\n"
    tests = "const testAdd = () => {\n  console.assert(add(2, 3) === 5)\n}\ntestAdd()"
    assert program([user(prompt)], reply, tests).split() == f"{prompt}{body} }}".split()


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("It looks right to me.", None),
        (js("console.log(add(2, 3));"), None),
        (js(ADD.replace("add", "plus")), ADD.replace("add", "plus")),
    ],
)
def test_the_prompts_code_never_stands_in_for_the_replys(program, reply, expected):
    assert program([user(f"Improve this.\n{js(ADD)}")], reply, FIVE) == expected


NO_TESTS = {
    "explain": [user(f"What does this test do?\n{js(FILE)}")],
    "write tests": [user(f"Write more tests like these.\n{js(FILE)}")],
    "to Jest": [user(f"Convert these tests to Jest.\n{js(FILE)}")],
    "to TypeScript": [user(f"Rewrite this in TypeScript.\n{js(ADD + FIVE)}")],
    "a change": [user(f"Change add to subtract instead.\n{js(ADD + FIVE)}")],
    "a paste": [user(js(ADD + FIVE))],
    "a trace": [user(f"Fix this:\n{js(FIVE)}\nAssertionError [ERR_ASSERTION]: no\n    at a.js:1:1")],
    "a guard": [user(f"Implement retries in this.\n{js('function get(u) { assert(ok(u)); }')}")],
    "thanks": [user(ASK), assistant(js(ADD)), user("Thanks! How do I publish it?")],
    "too costly to parse": [user(ASK + js("(" * 50_000))],
}


@pytest.mark.parametrize("messages", NO_TESTS.values(), ids=NO_TESTS)
def test_an_everyday_turn_sets_no_tests(reader, messages):
    assert reader.tests(messages) is None


def test_no_everyday_turn_in_another_language_is_read_as_javascript(reader):
    found = {name: reader.tests(messages) for name, messages, _ in TURNS}
    assert [name for name, tests in found.items() if tests and tests.language == "javascript"] == ["node assert"]


FIX = f"Fix this.\n{js(BUGGY + FIVE)}"
UNVERIFIABLE = {
    "typed parameters": (ASK, js("function add(a: number, b: number) { return a + b; }", "ts"), "other_language"),
    "a typed result": (ASK, js("const add = (a, b): number => a + b;"), "other_language"),
    "a page": (ASK, js(f"<script>\n{ADD}\n</script>", "html"), "ambiguous_reply"),
    "an excerpt": (FIX, f"Change the line to:\n{js('return a + b;')}", "partial_code"),
    "elided": (FIX, js("function add(a, b) {\n  a = +a;\n  // ... as before\n}"), "partial_code"),
    "a dropped method": (
        f"Fix this.\n{js('class S { size() { return 1 } clear() {} } assert.equal(new S().size(), 0)')}",
        js("class S { size() { return 0 } }"),
        "partial_code",
    ),
    "a wrong test": (FIX.replace("5", "6"), f"The test is wrong.\n{js(ADD + FIVE)}", "tests_changed"),
}


@pytest.mark.parametrize(("prompt", "reply", "code"), UNVERIFIABLE.values(), ids=UNVERIFIABLE)
def test_a_reply_that_cannot_be_run_as_it_is_is_not_failed(program, prompt, reply, code):
    with pytest.raises(Unverifiable) as refusal:
        program([user(prompt)], reply)
    assert refusal.value.code == code


@pytest.mark.parametrize(("tests", "words"), [("assert.equal(add(2, 3), 5", "bracket"), ("const x = 1;", "nothing")])
def test_invalid_tests_are_refused(reader, tests, words):
    with pytest.raises(ValueError, match=words):
        reader.tests([user("Write add.")], tests, "js")


PIECES = [
    *"\n\n `'\"/\\{}()[];=",
    "${",
    "/*",
    "//",
    "=>",
    "\0",
    "\ud800",
    "é",
    "\ufeff",
    "```js\n",
    "```",
    "const ",
    "export ",
    "import ",
    "do",
]
PIECES += ["add", "return a", "function add(a) {", ADD, FIVE, "require('./a')", "// a.js\n", "Write add in JS.\n"]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@settings(max_examples=200)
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
