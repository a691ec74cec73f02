"""Real requests for code, which must be gated. In each reply, `a + b` is all that makes it right."""

from tests.verify.prompt.everyday import ADD, ASK, ASSERTS, BUGGY, PYTEST, SOLVED, assistant, fenced, user

STUB = 'def add(a, b):\n    """Add two numbers.\n    >>> add(2, 3)\n    5\n    """\n'
UNITTEST = """
import unittest
from solution import add

class AddTest(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)

if __name__ == "__main__":
    unittest.main()
"""
PARAMETRIZED = """
import pytest

@pytest.mark.parametrize("a, b, total", [(2, 3, 5), (0, 1, 1)])
def test_add(a, b, total):
    assert add(a, b) == total
"""
COUNTER = """
class Tally:
    total = 0

    def add(self, b):
        a = self.total
        self.total = a + b
"""
SOLUTION = "class Solution:\n    def add(self, a: int, b: int) -> int:\n"

PROMPTS = {
    "asserts under prose": ASK,
    "MBPP": f"Write a function to add two numbers. Your code should pass these tests:\n\n{ASSERTS}",
    "MBPP in a docstring": f'"""\nWrite a function to add two numbers.\n{ASSERTS}\n"""',
    "MBPP with markers": f"You are an expert. Here is your task: Write a function to add.\n{ASSERTS}\n[BEGIN]",
    "fenced": f"Implement add.\n{fenced(ASSERTS)}",
    "untagged fence": f"Implement add.\n{fenced(ASSERTS, '')}",
    "tests first": f"{fenced(ASSERTS)}\nMake these pass.",
    "indented": "Write add so that:\n\n    assert add(2, 3) == 5\n",
    "inline": "Write `add` such that `assert add(2, 3) == 5` holds.",
    "after a colon": "Write add. Test: assert add(2, 3) == 5",
    "in a sentence": "Write add so that assert add(2, 3) == 5 passes.",
    "list": "I need a function for sums.\n- `assert add(2, 3) == 5`\n- `assert add(1, 1) == 2`",
    "polite": f"Could you please write the function that these describe?\n{ASSERTS}",
    "how do I": f"How do I write a function which passes this?\n{ASSERTS}",
    "in Python": f"Implement this in Python, please.\n{ASSERTS}",
    "from JavaScript": f"Port this to Python.\n{fenced('const add = (a, b) => a + b', 'js')}\n{ASSERTS}",
    "and explain": f"Write add and explain your approach.\n{ASSERTS}",
    "code only": f"Write add. Reply with code only, no explanation.\n{ASSERTS}",
    "terse": f"add two numbers\n{ASSERTS}",
    "CRLF": ASK.replace("\n", "\r\n"),
    "several lines": "Write add.\nassert add(\n    2,\n    3,\n) == 5",
    "with a message": "Write add.\nassert add(2, 3) == 5, 'why not five?'",
    "with setup": "Write add.\n" + fenced("pair = (2, 3)\ntotal = add(*pair)\nassert total == 5"),
    "in a loop": "Write add.\n" + fenced("for n in range(3):\n    assert add(n, 1) == n + 1"),
    "math not imported": "Write add.\nassert math.isclose(add(0.1, 0.2), 0.3)",
    "under main": "Write add.\n" + fenced("if __name__ == '__main__':\n    assert add(2, 3) == 5"),
    "check function": "Write add.\n" + fenced("def check(f):\n    assert f(2, 3) == 5\n\ncheck(add)"),
    "pytest": f"Make this test pass.\n{fenced(PYTEST)}",
    "pytest, parametrized": f"Write the code for these tests.\n{fenced(PARAMETRIZED)}",
    "unittest": f"Implement solution.py so that the tests pass.\n{fenced(UNITTEST)}",
    "module import": "Write calc.py.\n" + fenced("import calc\nassert calc.add(2, 3) == 5"),
    "bare stub": STUB,
    "fenced stub": fenced(STUB),
    "stub with an instruction": f"Complete the following function.\n\n{STUB}",
    "stub with pass": f"Fill in the body:\n{fenced(STUB + '    pass')}",
    "stub and asserts": f"def add(a, b):\n    ...\n\n{ASSERTS}",
    "stub that asks why": STUB.replace("Add two numbers.", "Why not explain what a + b is?"),
    "comparison example": STUB.replace("add(2, 3)\n    5", "add(2, 3) == 5"),
    "examples in prose": "Write add. For example:\n>>> add(2, 3)\n5\n>>> add('a', 'b')\n\"ab\"",
    "fenced examples": "Create a function that works like this:\n" + fenced(">>> add(2, 3)\n5", "pycon"),
    "fix with asserts": f"Fix the bug.\n{fenced(BUGGY + chr(10) + ASSERTS)}",
    "fix with a doctest": f"The doctest fails. Please fix it.\n{fenced(STUB + '    return a - b')}",
    "content as parts": [{"type": "text", "text": "Write add."}, {"type": "text", "text": ASSERTS}],
}
FOLLOW_UPS = [
    "Make it faster.",
    "That's wrong, try again.",
    "Can you do it without recursion?",
    "Add type hints please",
    "It doesn't work",
    "It should also pass `assert add(10, 5) == 15`.",
]
REPLIES = {
    "bare body": "    return a + b",
    "body at the margin": fenced("return a + b"),
    "unfenced": f"Sure! Here's one way:\n\n{ADD}\n\nThat's all it takes.",
    "after reasoning": f"<think>\n{fenced(BUGGY)}\n</think>\n{fenced(ADD)}",
    "draft and correction": f"{fenced('def add(a, b:')}\nOops:\n{fenced(ADD)}",
    "with a demonstration": fenced(f"{ADD}\n\nprint(add(int(input()), 1))\nassert add(1, 1) == 3"),
}

REQUESTS = [
    *((name, [user(prompt)], fenced(ADD)) for name, prompt in PROMPTS.items()),
    *((text, [*SOLVED, user(text)], fenced(ADD)) for text in FOLLOW_UPS),
    *((name, [user(STUB)], reply) for name, reply in REPLIES.items()),
    ("system prompt", [{"role": "system", "content": "Explain your answers."}, user(ASK)], fenced(ADD)),
    ("after another subject", [user("Hi"), assistant("Hello!"), user(ASK)], fenced(ADD)),
    (
        "the model repeated the tests",
        [user(ASK), assistant(fenced(f"{BUGGY}\n{ASSERTS}")), user(f"Fix it so these pass:\n{ASSERTS}")],
        fenced(ADD),
    ),
    (
        "a helper from the last reply",
        [user(ASK), assistant(fenced(f"def same(x):\n    return x\n\n{ADD}")), user("Try again.")],
        fenced("def add(a, b):\n    return same(a + b)"),
    ),
    (
        "a class",
        [user("Write Tally.\n" + fenced("t = Tally()\nt.add(2)\nt.add(3)\nassert t.total == 5"))],
        fenced(COUNTER),
    ),
    ("a method's body", [user(f"{SOLUTION}\nassert Solution().add(2, 3) == 5")], "        return a + b"),
]
