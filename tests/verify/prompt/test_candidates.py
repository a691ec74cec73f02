import ast
import gzip
import json

import pytest

from passgate.checks import Unverifiable
from tests.verify.prompt.everyday import ADD, BUGGY, fenced, user

STUB = 'def add(a, b):\n    """Sum."""\n'


@pytest.fixture
def code(reader):
    def read(reply, prompt="Write add.", given="assert add(2, 3) == 5"):
        candidate = reader.candidate(reply, reader.tests([user(prompt)], given))
        return candidate and candidate.code.rstrip("\n")

    return read


@pytest.mark.parametrize(
    "reply",
    [
        ADD,
        f"Here's how (it's easy:\n{ADD}\nThat's it.",
        f"[PYTHON]\n{ADD}\n[/PYTHON]",
        "Like so:\n\n    def add(a, b):\n        return a + b\n\nDone.",
        f"{ADD}\n```\nThis adds them.",
        fenced(ADD, ""),
        fenced(ADD, "javascript"),
        fenced(f"calc.py\n{ADD}"),
        fenced("pip install x", "bash") + "\n" + fenced(ADD) + "\nOutput:\n" + fenced("5", ""),
        fenced(ADD) + "\n" + fenced("from calc import add\nimport numpy\nprint(add(1, 2))"),
        fenced(ADD) + "\n" + fenced(">>> add(1, 2)\n3"),
        fenced(BUGGY) + "\nNo, wait:\n" + fenced(ADD),
        fenced("def add(a, b:\n    return a") + "\n" + fenced(ADD),
        fenced(STUB + "    pass") + "\n" + fenced(ADD),
        fenced(ADD) + "\nThe signature is\n" + fenced("def add(a, b):"),
        fenced(ADD) + "\nThe last line,\n" + fenced("return a + b") + "\ndoes the work.",
        fenced(f"{ADD}\nassert add(1, 1) == 3\nprint(add(1, 2))"),
        fenced(f"{ADD}\nx = int(input())\ny = x + 1\nfor i in range(y):\n    add(i, i)"),
        fenced(f"{ADD}\nif __name__ == '__main__':\n    raise SystemExit(1)"),
        fenced(f"{ADD}\ndef main():\n    print(add(1, 2))\nmain()"),
        fenced(f"import pytest\n{ADD}\ndef test_add():\n    assert add(1, 1) == 3\ntest_add()"),
        fenced(f"{ADD}\nimport doctest\ndoctest.testmod()"),
        fenced(f"{ADD}\n>>> add(1, 2)\n3"),
        f"```python\n{ADD}\n\nassert add(1, 2) == (",
    ],
)
def test_only_the_program_is_kept(code, reply):
    assert code(reply) == ADD


@pytest.mark.parametrize(
    "program",
    [
        f"import sys\nsys.setrecursionlimit(10**6)\n\n\n# As  written.\n{ADD}  # é",
        "T = {}\nfor i in range(9):\n    T[i] = i\n\ndef add(a, b):\n    return T[a] + b",
        "def add(a, b):\n    return T[a] + b\n\nT = []\nN = 9\nfor i in range(N):\n    T.append(i)",
        "T = []\n\ndef fill():\n    T.extend(range(9))\n\nfill()\n\ndef add(a, b):\n    return T[a] + b",
        "def add(a, b):\n    return T[a] + b\n\ndef init():\n    global T\n    T = range(9)\n\ninit()",
        f"from functools import cache\n\n{ADD}\n\nadd = cache(add)\nadd.calls = 0",
        "from functools import cache\n\n@cache\ndef add(a, b):\n    print(a)\n    assert a\n    return a + b",
        "try:\n    from math import fsum\nexcept ImportError:\n    fsum = sum\n\nadd = lambda *xs: fsum(xs)",
        "from operator import add",
        f"import no_such_package\n\n{ADD}",
    ],
)
def test_what_the_program_needs_stays_as_written(code, program):
    assert code(fenced(f"{program}\n\nprint(add(1, 2))")) == program


def test_blocks_are_merged_and_a_correction_comes_before_its_use(code):
    first = "def unit():\n    return 0\n\nONE = unit()\n\ndef add(a, b):\n    return (a + b) * ONE"
    blocks = [first, "def unit():\n    return 1", "ONE = 7\nprint(add(1, 2))"]
    assert code("\n".join(map(fenced, blocks))) == (
        "def add(a, b):\n    return (a + b) * ONE\n\ndef unit():\n    return 1\n\nONE = unit()"
    )


def test_a_quoted_start_of_a_function_does_not_replace_it(code):
    whole = "def add(a, b):\n    total = a + b\n    return total"
    assert code(fenced(whole) + "\nFirst:\n" + fenced(whole.rpartition("\n")[0])) == whole


@pytest.mark.parametrize(
    "reply",
    [
        "    c = a\n    return c + b\n",
        " \n  c = a\n  return c + b",
        "c = a\n    return c + b",
        "c = a\nreturn c + b",
        "The body:\n\n    c = a\n    return c + b\n\nDone.",
        "    c = a\n    return c + b\n\nprint(add(1, 2))",
        "    c = a\n    return c + b\n```\nThis adds them.",
        fenced("    c = a\n    return c + b"),
    ],
)
@pytest.mark.parametrize("ending", ["", "    pass", "    raise NotImplementedError"])
def test_a_bare_body_continues_the_signature(code, reply, ending):
    assert code(reply, STUB + ending) == STUB + "    c = a\n    return c + b"


def test_a_body_may_use_the_functions_name_for_a_variable(code):
    body = "    for add in [a + b]:\n        pass\n    return add"
    assert code(body, STUB) == STUB + body


def test_the_prompt_lends_the_imports_and_helpers_that_are_used(code):
    prompt = f"import os\nimport math\n\ndef same(x):\n    return math.floor(x)\n\n{STUB}"
    reply = "from __future__ import annotations\ndef add(a, b):\n    return same(a + b)"
    assert code(reply, prompt) == (
        "from __future__ import annotations\nimport math\n\ndef same(x):\n    return math.floor(x)\n\n"
        "def add(a, b):\n    return same(a + b)"
    )


@pytest.mark.parametrize("prompt", [STUB, f"Tidy this.\n{fenced(ADD)}"])
def test_the_prompts_code_never_stands_in_for_the_replys(code, prompt):
    assert code("I cannot help with that.", prompt) is None
    assert code(fenced("print(add(1, 2))"), prompt) is None
    assert code(fenced("def plus(a, b):\n    return a + b"), prompt) == "def plus(a, b):\n    return a + b"


@pytest.mark.parametrize(
    "reply",
    [
        fenced("def add(a, b)\n    return a + b"),
        "def add(a, b):\n    return (a +",
        "```python\ndef add(a, b):",
        "    return a +* b",
        fenced(f"imprt math\n{ADD}"),
        fenced(f"{ADD}\n)"),
        fenced("def add(a, b):\n    c = a + b\nreturn c"),
        fenced("function add(a, b) { return a + b; }"),
        fenced(ADD) + "\nBetter:\n```python\ndef add(a, b):\n    return sum([a,",
        fenced("def add(a, b):\n    return " + "(" * 500 + "a" + ")" * 500),
        fenced("def add(a, b):\n    return '\0'"),
    ],
)
def test_broken_code_is_left_for_the_compiler(code, reply):
    with pytest.raises((SyntaxError, ValueError)):
        compile(code(reply, STUB), "reply", "exec")


@pytest.mark.parametrize("reply", ["", "I'd return the sum.", f"<think>\n{fenced(ADD)}", fenced("ls", "bash")])
def test_no_code(code, reply):
    assert code(reply, STUB) is None


@pytest.mark.parametrize("reply", [json.dumps({"code": ADD}), "Use `def add(a, b): return a + b`."])
def test_code_that_cannot_be_got_at_is_not_failed(code, reply):
    with pytest.raises(Unverifiable, match="inside something else") as refusal:
        code(reply)
    assert refusal.value.code == "ambiguous_reply"


@pytest.mark.slow
def test_recorded_replies_define_their_function(reader, shared_data):
    """Parses run 1 of the recorded replies, and runs none."""
    folder = shared_data / "humaneval-recorded"
    tasks = {task["task_id"]: task for task in map(json.loads, (folder / "tasks.jsonl").read_text().splitlines())}
    with gzip.open(folder / "replies.jsonl.gz") as file:
        rows = [row for row in map(json.loads, file) if row["run"] == 1]
    broken = set()
    for row in rows:
        task = tasks[row["task_id"]]
        tests = reader.tests([user(task["prompt"])], "\n".join(task["given_tests"]))
        try:
            body = ast.parse(reader.candidate(row["reply"], tests).code).body
        except SyntaxError:
            broken.add(row["task_id"])
            continue
        assert task["entry_point"] in [getattr(node, "name", None) for node in body]
        assert not any(isinstance(node, ast.Assert | ast.If) for node in body)
    assert len(rows) > 1500
    assert broken <= {"HumanEval/139"}  # the model wrote one bracket too many
