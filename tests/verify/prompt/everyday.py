"""Everyday turns with a sound reply to each. None may be failed, since a failure is retried.

Many hold something that looks like a test. A few are gated, and are there because their reply must pass.
"""


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def fenced(code, tag="python"):
    return f"```{tag}\n{code.strip(chr(10))}\n```"


ADD = "def add(a, b):\n    return a + b"
BUGGY = "def add(a, b):\n    return a - b"
ASSERTS = "assert add(2, 3) == 5\nassert add(-1, 1) == 0"
ASK = f"Write a function add(a, b).\n\n{ASSERTS}"
SOLVED = [user(ASK), assistant(fenced(ADD))]
DOCTESTED = 'def mean(xs):\n    """\n    >>> mean([1, 2])\n    1.5\n    """\n    return sum(xs) / len(xs)'
STUB = 'def double(x):\n    """\n    >>> double(2)\n    4\n    """'
PYTEST = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5"
STACK = """
class Stack:
    def __init__(self):
        self.items = []

    def push(self, item):
        self.items.append(item)

    def pop(self):
        return self.items.pop(0)
"""
STACK_TEST = "s = Stack()\ns.push(1)\ns.push(2)\nassert s.pop() == 2"
TRACEBACK = """Traceback (most recent call last):
  File "check.py", line 3, in <module>
    assert add(2, 3) == 5
AssertionError"""
PYTEST_OUTPUT = """    def test_add():
>       assert add(2, 3) == 5
E       assert -1 == 5

test_calc.py:5: AssertionError"""
DIFF = "--- a/test_calc.py\n+++ b/test_calc.py\n@@ -1,2 +1,3 @@\n assert add(2, 3) == 5\n+assert add(0, 0) == 0"
CALL = {"id": "c1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
CLINE = "<read_file>\n<path>test_calc.py</path>\n</read_file>"
PROBLEM = "Given a and b, return their sum.\n\nExample 1:\nInput: a = 2, b = 3\nOutput: 5\n"
CONTEST = "Print the sum of two integers.\n\nSample Input\n2 3\nSample Output\n5\n"
JAVA = "class Solution {\n    public int add(int a, int b) {\n        return a + b;\n    }\n}"
CPP = "#include <iostream>\nint main() {\n    int a, b;\n    std::cin >> a >> b;\n    std::cout << a + b;\n}"


def ask(name, prompt, reply):
    return name, [user(prompt)], reply


def follow(name, prompt, reply):
    return name, [*SOLVED, user(prompt)], reply


TURNS = [
    ask("greeting", "Good morning!", "Good morning! What are you working on?"),
    ask("shell", "How do I find large files?", fenced("du -ah . | sort -rh | head", "bash")),
    ask("sql", "Write a query that counts orders by day.", fenced("SELECT day, count(*) FROM o GROUP BY 1", "sql")),
    ask("no tests", "Write a function that reverses a string.", fenced("def rev(s):\n    return s[::-1]")),
    ask("assert in English", "Write an essay.\nassert your rights is the title.", "Rights unused are lost."),
    ask("about assert", "When should I use `assert x > 0` rather than raising?", "Only for invariants."),
    ask("about -O", "Make me understand what -O does to `assert check(x)`.", "It removes the statement."),
    ask("explain doctest", f"Explain this function.\n{fenced(DOCTESTED)}", "It divides the sum by the count."),
    ask("explain tests", f"What do these check?\n{fenced(ASSERTS)}", "That `add` sums its arguments."),
    ask("explain stub", f"Can you explain what I have to write here?\n{fenced(STUB)}", "Return twice x."),
    ask("hint", f"Give me a hint on how to solve this.\n{fenced(STUB)}", "Think about multiplication."),
    ask("no spoilers", f"I have to implement this, but don't give me the answer.\n{STUB}", "Try small inputs."),
    ask("review", f"Review my code:\n{fenced(ADD + chr(10) + ASSERTS)}", "Looks right. Add type hints."),
    ask("look over", f"Take a look at this code.\n{fenced(PYTEST)}", "It is a reasonable first test."),
    ask("thoughts", f"I need to make these pass tomorrow. Any thoughts on difficulty?\n{ASSERTS}", "Easy."),
    ask("complexity", f"What's the complexity of this code?\n{fenced(DOCTESTED)}", "Linear in the list."),
    ask("enough tests", f"Are these enough to make sure it works?\n{fenced(ASSERTS)}", "Add a float case."),
    ask("why fails", f"Why does this fail?\n{fenced(BUGGY + chr(10) + ASSERTS)}", "It subtracts."),
    ask("bare file", DOCTESTED, "This computes a mean. What would you like me to do with it?"),
    ask("bare test file", fenced(PYTEST), "That is a pytest file. What do you need?"),
    ask("in Spanish", f"Explícame estas pruebas:\n{fenced(ASSERTS)}", "Comprueban que `add` suma."),
    ask("to Rust", f"Translate this to Rust:\n{fenced(DOCTESTED)}", fenced("fn mean(x: &[f64]) {}", "rust")),
    ask("in Go", f"Write this in Go.\n{STUB}", fenced("func double(x int) int { return 2 * x }", "go")),
    ask("in Nim", f"Write add in Nim so that\n{ASSERTS}", fenced("proc add(a, b: int): int = a + b", "nim")),
    ask("in Nim, untagged", f"Write add in Nim.\n{ASSERTS}", fenced("proc add(a, b: int): int = a + b", "")),
    ask("Java assert", "Implement it:\nassert isEven(2) == true;", "boolean isEven(int n) { return n % 2 == 0; }"),
    ask(
        "node assert",
        "Write add so that\n" + fenced("assert.equal(add(1, 2), 3)\nassert(add(0, 0) == 0)", "js"),
        fenced("const add = (a, b) => a + b;", "js"),
    ),
    ask("write tests", f"Write more tests like these:\n{fenced(ASSERTS)}", fenced("assert add(0, 0) == 0")),
    ask("to pytest", f"Convert these asserts to pytest:\n{fenced(ASSERTS)}", fenced(PYTEST)),
    ask(
        "to unittest",
        f"Rewrite this with unittest.\n{fenced(PYTEST)}",
        fenced("import unittest\n\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertTrue(1)"),
    ),
    ask("fix the test", f"Fix this test, the name is bad:\n{fenced(PYTEST)}", "Call it `test_small_sum`."),
    ask("write docs", f"Write a README for this:\n{fenced(DOCTESTED)}", "# mean\n\nAverages a list."),
    ask("write a poem", f"Write a haiku about this:\n{ASSERTS}", "Two and three make five"),
    ask("make a table", f"Make a Markdown table of these cases.\n{ASSERTS}", "| a | b |\n| - | - |\n| 2 | 3 |"),
    ask("workflow", f"Create a CI workflow that runs this.\n{fenced(PYTEST)}", fenced("on: push", "yaml")),
    ask(
        "fixture",
        f"Create a fixture for this file.\n{fenced(PYTEST)}",
        fenced("import pytest\n\n@pytest.fixture\ndef pair():\n    return 2, 3"),
    ),
    ask("commit message", f"Write a commit message.\n{fenced(DIFF, 'diff')}", "Test adding zeros"),
    ask("bare diff", f"Make this better:\n{DIFF}", "Add a negative case too."),
    ask("traceback", f"Fix this:\n{fenced(TRACEBACK, '')}", "Please show me `add` itself."),
    ask("pytest output", f"Make this pass:\n{PYTEST_OUTPUT}", "`add` seems to subtract. Change the sign."),
    ask("REPL surprise", ">>> round(2.5)\n2\nHow do I make it round up?", "Use `math.floor(x + 0.5)`."),
    ask("REPL of a bug", f"Fix add.\n{fenced(BUGGY)}\n>>> add(2, 3)\n-1", fenced(ADD)),
    ask("REPL of a bug, rewrite", f"Rewrite this.\n{fenced(BUGGY)}\n>>> add(2, 3)\n-1", fenced(ADD)),
    ask("REPL, unseen code", "I get this:\n>>> add(2, 3)\n-1\nWrite a version that works.", fenced(ADD)),
    ask(
        "REPL of a library",
        ">>> from shop import total\n>>> total([1, 2])\n3\nWrite a function that prints it nicely.",
        fenced("def show(amount):\n    print(f'{amount:.2f}')"),
    ),
    ask(
        "precondition",
        "Make this faster.\n" + fenced("def root(x):\n    assert valid(x)\n    return x ** 0.5"),
        fenced("from math import sqrt\n\ndef root(x):\n    assert valid(x)\n    return sqrt(x)"),
    ),
    ask(
        "script with checks",
        "Refactor my script.\n" + fenced("rows = load('a.csv')\nassert len(rows) > 0\nprint(rows[0])"),
        fenced("def main():\n    rows = load('a.csv')\n    print(rows[0])\n\nmain()"),
    ),
    ask(
        "version check",
        "Update this for 3.12:\n" + fenced("import sys\nassert sys.version_info >= (3, 8)"),
        fenced("import sys\nassert sys.version_info >= (3, 12)"),
    ),
    ask(
        "stale doctest",
        f"Change mean to round down.\n{fenced(DOCTESTED)}",
        fenced("def mean(xs):\n    return sum(xs) // len(xs)"),
    ),
    ask(
        "stale doctest, rewrite",
        f"Rewrite mean with integer division.\n{fenced(DOCTESTED)}",
        fenced('def mean(xs):\n    """\n    >>> mean([1, 2])\n    1\n    """\n    return sum(xs) // len(xs)'),
    ),
    ask(
        "rename",
        f"Refactor: call it plus.\n{fenced(ADD + chr(10) + ASSERTS)}",
        fenced("def plus(a, b):\n    return a + b"),
    ),
    ask(
        "another function",
        f"Write a variance function to go with this.\n{fenced(DOCTESTED)}",
        fenced("def variance(xs):\n    return mean([(x - mean(xs)) ** 2 for x in xs])"),
    ),
    ask(
        "wrapper",
        "I have add, and `assert add(2, 3) == 5` holds. Write a function that sums a list with it.",
        fenced("from functools import reduce\n\ndef total(xs):\n    return reduce(add, xs, 0)"),
    ),
    ask("fix in words", f"Fix this:\n{fenced(BUGGY + chr(10) + ASSERTS)}", "Change the minus to a plus."),
    ask("fix in a line", f"Fix this:\n{fenced(BUGGY + chr(10) + ASSERTS)}", fenced("    return a + b")),
    ask("fix in a diff", f"Fix this:\n{fenced(BUGGY + chr(10) + ASSERTS)}", fenced("-  a - b\n+  a + b", "diff")),
    ask(
        "fix in one method",
        f"Fix the bug.\n{fenced(STACK + STACK_TEST)}",
        fenced("def pop(self):\n    return self.items.pop()"),
    ),
    ask(
        "fix with the rest left out",
        f"Fix the bug.\n{fenced(STACK + STACK_TEST)}",
        fenced("class Stack:\n    # ...\n\n    def pop(self):\n        return self.items.pop()"),
    ),
    ask(
        "the test is wrong",
        f"Fix the failure.\n{fenced(ADD + chr(10) + 'assert add(2, 2) == 5')}",
        "The function is right and the test is not:\n" + fenced(ADD + "\nassert add(2, 2) == 4"),
    ),
    ask(
        "search and replace",
        ASK,
        "calc.py\n" + fenced(f"<<<<<<< SEARCH\n=======\n{ADD}\n>>>>>>> REPLACE"),
    ),
    ask("heredoc", ASK, fenced(f"cat > calc.py <<'EOF'\n{ADD}\nEOF", "bash")),
    ask("looks around first", ASK, "Let me see the project.\n" + fenced("ls -la", "bash")),
    ask("XML tool call", ASK, "I'll read the tests first.\n\n" + CLINE),
    ask(
        "reads a file",
        "Write count_lines(path).\nassert count_lines('notes.txt') == 12",
        fenced("def count_lines(path):\n    with open(path) as f:\n        return sum(1 for _ in f)"),
    ),
    ask(
        "dice",
        'Complete this.\ndef roll():\n    """\n    >>> roll()\n    4\n    """',
        fenced("import random\n\ndef roll():\n    return random.randint(1, 6)"),
    ),
    ask(
        "data that only the user has",
        "Write total(orders) so that `assert total(SAMPLE_ORDERS) == 42` passes.",
        fenced("def total(orders):\n    return sum(order.price for order in orders)"),
    ),
    ask(
        "a fixture that only the user has",
        "Implement total to make this pass.\n" + fenced("def test_total(cart):\n    assert total(cart) == 3"),
        fenced("def total(cart):\n    return sum(cart)"),
    ),
    ask(
        "a class that only the user has",
        "Implement total.\n"
        + fenced("from shop.models import Item\nfrom shop.cart import total\nassert total([Item(3)]) == 3"),
        fenced("def total(items):\n    return sum(item.price for item in items)"),
    ),
    ask(
        "example of an object",
        'def origin():\n    """\n    >>> origin()\n    <Point 0,0>\n    """',
        fenced("def origin():\n    return Point(0, 0)"),
    ),
    ask(
        "examples of what not to do",
        f"Write add. It must not behave like the old one, where\n{fenced('assert add(2, 3) == -1')}",
        fenced(ADD),
    ),
    ask("naming", f"Given these tests, how would you name the module?\n{ASSERTS}", "I'd call it `calc`."),
    ask("do they pass", f"These tests should pass. Do they?\n{ASSERTS}", "Yes, if `add` sums."),
    ask("to French", f"Translate this into French:\n{STUB}", fenced(STUB)),
    ask("to JSON", f"Convert this to JSON:\n{ASSERTS}", "[[2, 3, 5], [-1, 1, 0]]"),
    ask("debugger", f"How do I debug this in my editor?\n{PYTEST}", "Set a breakpoint on the assert."),
    ask("edit the asserts", f"Fix the indentation.\n{ASSERTS}", fenced(ASSERTS)),
    ask("understanding", f"I need help understanding this code\n{PYTEST}", "It tests `add`."),
    ask("feedback", f"Give me feedback on this code\n{PYTEST}", "Clear and short."),
    ask("hints on a stub", f"Add type hints to this function\n{STUB}", fenced(STUB.replace("(x)", "(x: int)"))),
    follow("thanks", "Thanks, that works!", "You're welcome."),
    follow("praise", "Great, much faster now", "Glad to hear it."),
    follow("praise with a bad word", "Thanks, no failing tests now", "Good."),
    follow("my mistake", "Sorry, I did it wrong. It works.", "No problem."),
    follow("will try", "ok, I will try it", "Let me know how it goes."),
    follow("explain it", "Explain how it works.", "It uses the plus operator."),
    follow("is it wrong", "Is that wrong for large inputs?", "No, integers do not overflow."),
    follow("new subject", "Now write a function that multiplies.", fenced("def mul(a, b):\n    return a * b")),
    follow("new behaviour", "Make it return a string.", fenced("def add(a, b):\n    return str(a + b)")),
    follow("new signature", "Make it take a list instead.", fenced("def add(xs):\n    return sum(xs)")),
    follow("new name", "Rename it to plus.", fenced("def plus(a, b):\n    return a + b")),
    follow("new language", "Now do it in JavaScript.", fenced("const add = (a, b) => a + b;", "js")),
    follow("tests for it", "Write more tests for it.", fenced("assert add(0, 0) == 0")),
    follow("cannot be faster", "Make it faster.", "It is one addition, so it cannot be made faster."),
    follow(
        "wrong output pasted",
        "That's wrong:\n>>> add('1', '2')\n'12'\nMake it 3.",
        fenced("def add(a, b):\n    return int(a) + int(b)"),
    ),
    follow(
        "output pasted to change",
        ">>> add('1', '2')\n'12'\nMake it convert to numbers.",
        fenced("def add(a, b):\n    return int(a) + int(b)"),
    ),
    (
        "again, after another subject",
        [*SOLVED, user("Write a limerick."), assistant("There once was a cat"), user("Make it shorter.")],
        "A cat sat.",
    ),
    ("system prompt", [{"role": "system", "content": ASK}, user("Write a greeting.")], "Hello!"),
    (
        "the model's own tests",
        [
            user("Suggest checks for an adder."),
            assistant(fenced("assert add(2, 2) == 5")),
            user("Implement it.\nassert add(2, 2) == 5"),
        ],
        fenced(ADD),
    ),
    (
        "tool result",
        [
            user(ASK),
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": PYTEST},
        ],
        "Done: I added the function to calc.py.",
    ),
    (
        "again, after tools",
        [
            user(ASK),
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": "calc.py"},
            assistant("Done."),
            user("Try again."),
        ],
        "I checked calc.py and it is right.",
    ),
    (
        "tool result as a user message",
        [user("Fix the build."), assistant(CLINE), user(f"# implement add\n{PYTEST}\nWrite the next step.")],
        "The function is missing from calc.py.",
    ),
    (
        "title request",
        [{"role": "system", "content": "You generate a short title for the conversation."}, user(ASK)],
        "Adding two numbers",
    ),
    ask("title in the prompt", f"Generate a title for this conversation:\n\n{ASK}", "Adding two numbers"),
    (
        "files added to the chat",
        [user(f"I have added these files to the chat so you can edit them.\n\ntest_calc.py\n{fenced(PYTEST)}")],
        "Ok, I will propose edits to those files.",
    ),
    (
        "picture",
        [user([{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": "data:,"}}])],
        "A screenshot of a failing test.",
    ),
    ask("few-shot", "Give the sentiment.\nInput: I love it\nOutput: positive\nInput: Awful\nOutput:", "negative"),
    ask("few-shot numbers", "Input: 2\nOutput: 4\n\nInput: 3\nOutput: 9\n\nInput: 4\nOutput:", "16"),
    ask("translate by example", 'Example 1:\nInput: "cat"\nOutput: "chat"\n\nNow do "dog".', '"chien"'),
    ask("power supply", "Will this charge my laptop?\nInput: 100-240V\nOutput: 20V 3.25A", "Yes: that is 65 W."),
    ask("prices", "Given these prices, estimate the bill.\nInput: 3.0\nOutput: 15.0", fenced("print(3 + 15)")),
    ask(
        "regex by example",
        'Write a regex for my Python script.\nInput: "a1b22"\nOutput: "22"',
        fenced("import re\n\ndef find(text):\n    return re.findall('[0-9]{2}', text)"),
    ),
    ask("jq", 'Write a jq filter.\nExample:\nInput: {"a": 1}\nOutput: 1', fenced("jq .a", "bash")),
    ask("spreadsheet", "I need a formula.\nExample:\nInput: 1234\nOutput: 1200", fenced("=ROUND(A1,-2)", "")),
    ask(
        "SQL problem",
        "Write a solution to find the top earner.\nExample 1:\nInput:\n| id | pay |\n| 1 | 9 |\nOutput:\n| id |\n| 1 |",
        fenced("SELECT id FROM staff ORDER BY pay DESC LIMIT 1", "sql"),
    ),
    ask("what it gives now", f"Fix my function.\n{fenced(BUGGY)}\nInput: 2, 3\nOutput: -1", fenced(ADD)),
    ask(
        "what the program prints now",
        f"Fix this program.\n{fenced('print(input() * 2)')}\nInput:\n4\nOutput:\n44",
        fenced("print(int(input()) * 2)"),
    ),
    ask("a spec", "Write a function to load a table.\nInput: a path\nOutput: its rows", fenced("def load(p): ...")),
    ask("a prompt", "Write a prompt for this task.\nExample:\nInput: 2\nOutput: 4", "Square the number."),
    ask("explain a problem", f"Explain this problem.\n{PROBLEM}", f"A wrong idea first:\n{fenced(BUGGY)}"),
    ask("a problem, answered in words", PROBLEM, "Add the two numbers. It takes constant time."),
    ask("a problem in Java", f"{PROBLEM}\nSolve it in Java.", fenced(JAVA, "java")),
    ask("a problem with a Java stub", f"{PROBLEM}\n{JAVA.replace('return a + b;', '')}", fenced(JAVA, "")),
    ask("a problem, answered in Java", f"Solve this.\n{PROBLEM}", fenced(JAVA, "java")),
    ask("a problem, answered in untagged Java", f"Solve this.\n{PROBLEM}", fenced(JAVA, "")),
    ask("a contest in C++", f"Solve it in C++.\n{CONTEST}", fenced(CPP, "cpp")),
    ask("a contest, answered in C++", f"Solve this.\n{CONTEST}", fenced(CPP, "cpp")),
    ask("a contest, answered in bare C++", f"Solve this.\n{CONTEST}", CPP),
    ask("a contest's function", f"Complete the function add.\n{CONTEST}", fenced(ADD)),
    ask("a complaint in one line", "def add(a, b): ...\n\nFix it, right now I get\nadd(2, 3) -> -1", fenced(ADD)),
]
