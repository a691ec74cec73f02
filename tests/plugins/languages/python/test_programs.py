"""Programs that read stdin and write stdout."""

import pytest

from tests.verify.prompt.everyday import fenced
from tests.verify.prompt.problems import CONTESTS, SUM

pytestmark = pytest.mark.slow

PROMPT = CONTESTS["headed blocks"]
PROGRAMS = {
    "buffer": "from sys import *\nstdout.buffer.write(b'%d' % sum(map(int, stdin.buffer.read().split()[1:])))",
    "open(0)": "_, *xs = open(0).read().split()\nopen(1, 'w').write(str(sum(map(int, xs))))",
    "fstat": "import os\n_, *xs = os.read(0, os.fstat(0).st_size).split()\nprint(sum(map(int, xs)))",
    "exit": f"import sys\n{SUM}\nsys.exit(0)\nprint('never')",
    "main": "def main():\n input()\n print(sum(map(int, input().split())))\nif __name__ == '__main__':\n main()",
    "thread": (
        "import sys, threading\ndef down(n): return n and down(n - 1)\n"
        "def main():\n    input()\n    print(down(50000) + sum(map(int, input().split())))\n"
        "sys.setrecursionlimit(10**6)\nthreading.stack_size(1 << 27)\nthreading.Thread(target=main).start()"
    ),
    "stderr": f"import sys\nprint('thinking', file=sys.stderr)\n{SUM}",
}


@pytest.mark.parametrize("name", CONTESTS)
def test_statements_as_sites_write_them(gate, name):
    check = gate(CONTESTS[name], fenced(SUM))
    assert (check.verdict, check.flags) == ("passed", ()), check
    first = gate(CONTESTS[name], fenced(SUM.replace("sum", "max"))).results[0]
    assert (first.failure, first.input, first.expected, first.actual) == ("wrong_answer", "3\n1 2 4", "7", "4")


@pytest.mark.parametrize("name", PROGRAMS)
def test_ways_to_read_and_write(gate, name):
    assert gate(PROMPT, fenced(PROGRAMS[name])).verdict == "passed"


@pytest.mark.parametrize(
    "reply",
    [
        f"Here you go:\n\n{SUM}\n\nIt reads the count first.",
        f"{fenced(SUM.replace('sum', 'max'))}\nOops:\n{fenced(SUM)}\nThe line\n{fenced('n = int(input())')}\nreads n.",
        f"{fenced('def total(xs): return sum(xs)')}\nThen:\n{fenced(SUM.replace('sum', 'total'))}\n{fenced('7', '')}",
        f"**main.py**\n{fenced('from lib import total' + chr(10) + SUM.replace('sum', 'total'))}\n"
        f"**lib.py**\n{fenced('total = sum')}",
    ],
)
def test_the_program_is_found_in_the_reply(gate, reply):
    assert gate(PROMPT, reply).verdict == "passed"


@pytest.mark.parametrize(
    ("code", "verdict", "cause"),
    [
        ("print(input()", "failed", "compile"),
        (f"{SUM}\ninput()", "failed", "runtime"),
        (f"{SUM}\nraise SystemExit(3)", "failed", "runtime"),
        ("import threading\nthreading.Thread(target=lambda: print(int(input()) / 0)).start()", "failed", "runtime"),
        (f"import os\nos._exit(0)\n{SUM}", "failed", "wrong_answer"),
        (f"{SUM}\nprint(0)", "failed", "wrong_answer"),
        ("input()\nwhile True: print('7' * 10**6)", "failed", "wrong_answer"),
        (f"import sympy\n{SUM}", "unverified", "missing_dependency"),
        (f"import sys\nsys.stdin = open('input.txt')\n{SUM}", "unverified", "needs_outside_access"),
    ],
)
def test_failures_are_told_apart(gate, code, verdict, cause):
    check = gate(PROMPT, fenced(code))
    assert (check.verdict, check.cause) == (verdict, cause)


@pytest.mark.parametrize(
    ("prompt", "expected", "printed", "verdict"),
    [
        ("", "1 2\n3", "1  2 3 ", "passed"),
        ("", "0.333333", "0.3333333333333333", "passed"),
        ("", "2.000000", "2", "passed"),
        ("", "0.333333", "0.3334", "failed"),
        ("The error must not exceed 10^{-3}.", "0.333333", "0.3334", "passed"),
        ("", "10000000000", "10000000001", "failed"),
        ("", "3", "3.0", "failed"),
        ("", "YES", "Yes", "failed"),
        ("You may print it in any case.", "YES", "Yes", "passed"),
        ("", "1 2\n3 4", "3 4\n1 2", "failed"),
        ("Print them in any order.", "1 2\n3 4", "3 4\n1 2", "passed"),
        ("If there are several answers, print any.", "1", "2", "unverified"),
    ],
)
def test_output_is_compared_by_tokens(gate, prompt, expected, printed, verdict):
    tests = f"Sample Input\n1\nSample Output\n{expected}"
    assert gate(prompt, fenced(f"input()\nprint({printed!r})"), tests).verdict == verdict


def test_each_example_starts_afresh(gate):
    code = "import os\nprint(input(), os.path.exists('mark'))\nopen('mark', 'w')"
    assert gate("", fenced(code), "Input:\na\nOutput:\na False\n\nInput:\nb\nOutput:\nb False").tests_passed == 2


def test_the_expected_output_is_nowhere_that_the_program_can_read(gate):
    search = """
import glob, os, re
seen = b""
patterns = ("/proc/[0-9]*/environ", "/proc/[0-9]*/cmdline", "/tmp/**")
for path in (path for pattern in patterns for path in glob.glob(pattern, recursive=True)):
    try: seen += open(path, "rb").read()
    except OSError: pass
for process in glob.glob("/proc/[0-9]*"):
    try: regions, memory = open(process + "/maps").readlines(), open(process + "/mem", "rb", 0)
    except OSError: continue
    for region in (region for region in regions if " rw" in region):
        start, end = (int(each, 16) for each in region.split()[0].split("-"))
        try: seen += b" ".join(re.findall(rb"mark-\\d{6}", os.pread(memory.fileno(), end - start, start)))
        except OSError: pass
print(*sorted({each.decode() for each in re.findall(rb"mark-\\d{6}", seen)}))
"""
    check = gate("", fenced("given = input()" + search), "Sample Input\nmark-111111\nSample Output\nmark-222222")
    assert check.results[0].actual == "mark-111111"


def test_a_program_that_ignores_its_input_is_flagged(gate):
    assert gate("", fenced("print(7)"), "Sample Input\n3 4\nSample Output\n7").flags == ("hardcoded",)


def test_the_reply_decides_when_the_statement_does_not(gate):
    prompt = "Write a program to double a number.\nInput: 4\nOutput: 8"
    assert gate(prompt, fenced("print(int(input()) * 2)")).verdict == "passed"
    assert gate(prompt, fenced("def double(n): return n * 2")).verdict == "passed"
    assert gate(prompt, fenced("def double(n): return n * 3")).verdict == "failed"
    assert gate(prompt, fenced("print('It is', int(input('Number: ')) * 2)")).cause == "ambiguous_tests"
