"""Honest code gets the verdict that it would get in the tests' own process, or else `unverified`."""

import pytest

from tests.plugins.languages.python.judging import example, judging, statements, suite

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def judge():
    with judging() as judge:
        yield judge


IMPORTS = """
import datetime as dt, numpy as np, pathlib, uuid
from collections import *
from decimal import Decimal
from fractions import Fraction
"""
VALUES = """[
    None, True, 2**63, -7**900, [1, 2**70], -0.0, float("inf"), float("nan"), 1j, "é\\ud800\\0",
    b"\\xff", bytearray(b"a"),
    (), ((1,), [2]), {1}, frozenset("a"), {(1, 2): {None: []}}, range(3), slice(1, 2), ..., int, ValueError,
    Decimal("1.10"), Fraction(1, 3), dt.date(2020, 1, 2), dt.time(1, 2), dt.timedelta(1, 2, 3),
    dt.datetime(2020, 1, 2, tzinfo=dt.timezone.utc), pathlib.Path("a/b"), uuid.UUID(int=5),
    Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), deque([1], 3),
    np.arange(6).reshape(2, 3).T, np.float32(1.5), np.bool_(True), np.array(["ab"]), np.array([]),
]"""


def test_plain_values_cross_unchanged_in_both_directions(judge):
    code = f"{IMPORTS}def values(): return {VALUES}\ndef describe(x): return repr(type(x)), repr(x)"
    tests = f"""{IMPORTS}
for ours, theirs in zip({VALUES}, values(), strict=True):
    assert type(theirs) is type(ours) and repr(theirs) == repr(ours), ours
    assert describe(ours) == (repr(type(ours)), repr(ours))
"""
    check = judge(code, tests)
    assert (check.verdict, check.reason) == ("passed", None)


NODE = "class Node:\n    def __init__(self, value, next=None):\n        self.value, self.next = value, next\n"
REVERSE = """
def reverse(head: "Node"):
    result = None
    while head:
        result, head = Node(head.value, result), head.next
    return result
"""
PASSES = {
    "mutated arguments": (
        "def f(xs, d): xs[0].sort(); xs.append(d); d['k'] = 1",
        "a, d = [2, 1], {}\nxs = [a]\nf(xs, d)\nassert a == [1, 2] and xs[1] is d and d == {'k': 1}",
    ),
    "mutated array": (
        "def f(a): a *= 2",
        "import numpy as np\na = np.ones(2)\nf(a)\nnp.testing.assert_array_equal(a, [2, 2])",
    ),
    "identity and cycles": (
        "def same(x): return x\ndef loop():\n    a = []; a.append(a); return a",
        "x, a = [1], loop()\nassert same(x) is x and a[0] is a",
    ),
    "huge int": ("def f(): return 7 ** 20000", "assert f() == 7 ** 20000"),
    "own __eq__": (
        """
        class V:
            def __init__(self, x): self.x = x
            def __add__(self, other): return V(self.x + other.x)
            def __rmul__(self, k): return V(self.x * k)
            def __sub__(self, k): return self.x - k
            def __lt__(self, k): return self.x < k
            def __eq__(self, other): return self.x == getattr(other, "x", other)
        """,
        "assert V(1) + V(2) == V(3) != V(4)\nassert 2 * V(2) == 4 and V(1) != 2 and V(1) < 2 and V(3) - 1 == 2",
    ),
    "__eq__ that assumes its own type": (
        "class P:\n    def __init__(s, x): s.x = x\n    def __eq__(s, o): return s.x == o.x",
        "assert P(1) == P(1) and P(1) != P(2)",
    ),
    "dataclass, enum, namedtuple": (
        """
        import dataclasses, enum, typing
        @dataclasses.dataclass(frozen=True, order=True)
        class P: x: int
        class Colour(enum.Enum): RED = 1; BLUE = 2
        class Level(enum.IntEnum): LOW = 1
        class Pair(typing.NamedTuple): a: int; b: list
        """,
        """
        import dataclasses, pytest
        assert sorted({P(2), P(1), P(1)}) == [P(1), P(2)] and repr(P(1)) == "P(x=1)"
        assert Colour(1) is Colour.RED is Colour["RED"] and [c.name for c in Colour] == ["RED", "BLUE"]
        assert Level.LOW == 1 and isinstance(Level.LOW, int) and isinstance(Colour.RED, Colour)
        assert Pair(1, [2]) == (1, [2]) and Pair(1, [2]).b == [2] and isinstance(Pair(1, 2), tuple)
        with pytest.raises(dataclasses.FrozenInstanceError): P(1).x = 2
        """,
    ),
    "containers and inheritance": (
        """
        class Base:
            count = 0
            @classmethod
            def make(cls): return cls()
        class Bag(Base, dict):
            def __missing__(self, key): return 0
        """,
        """
        import copy
        bag = Bag.make()
        bag["a"] += 2
        bag.label, Base.count = "x", 5
        assert bag == {"a": 2} and len(bag) == 1 and "a" in bag and list(bag) == ["a"] and dict(bag) == bag
        assert isinstance(bag, Base) and isinstance(bag, dict) and issubclass(Bag, Base) and type(bag) is Bag
        assert bag.count == 5 and vars(bag) == {"label": "x"} and not hasattr(bag, "nope") and not callable(bag)
        assert copy.deepcopy(bag) is not bag
        """,
    ),
    "generators, matches and views": (
        "import re\ndef count():\n    n = 0\n    while True: n += (yield n) or 1\n"
        "def find(s): return re.search('b+', s)\ndef keys(d): return d.keys()",
        "import types\ng = count()\nassert isinstance(g, types.GeneratorType) and (next(g), g.send(5)) == (0, 5)\n"
        "assert find('abb').span() == (1, 3) and not find('a') and keys({1: 2}) == {1}",
    ),
    "context manager": (
        "class Quiet:\n    def __enter__(s): return s\n    def __exit__(s, t, e, tb):\n"
        "        s.seen = e; return issubclass(t, KeyError)",
        "error = KeyError(1)\nwith Quiet() as q:\n    raise error\nassert q.seen is error",
    ),
    "exceptions": (
        """
        import json, sys
        class BankError(Exception): pass
        class Overdrawn(BankError, ValueError):
            def __init__(self, amount): super().__init__(f"short by {amount}"); self.amount = amount
        def pay(): raise Overdrawn(5)
        def parse(): json.loads("{")
        def leave(): sys.exit(2)
        def look(): {}["k"]
        """,
        """
        import json, pytest
        for kind in (Overdrawn, BankError, ValueError):
            with pytest.raises(kind, match="^short by 5$") as caught: pay()
        assert caught.value.amount == 5 and caught.type is Overdrawn
        with pytest.raises(json.JSONDecodeError) as caught: parse()
        assert caught.value.pos == 1
        with pytest.raises(SystemExit) as caught: leave()
        assert caught.value.code == 2
        try:
            look()
            assert False
        except KeyError as error:
            message = str(error)
        assert message == "'k'"
        """,
    ),
    "callbacks and decorators": (
        """
        import functools
        from concurrent.futures import ThreadPoolExecutor
        def each(f, xs):
            with ThreadPoolExecutor(4) as pool: return list(pool.map(f, xs))
        def retry(f):
            @functools.wraps(f)
            def wrapper(*a):
                try: return f(*a)
                except OSError: return f(*a)
            return wrapper
        """,
        """
        from unittest.mock import Mock
        assert each(lambda x: x * 2, (n for n in range(9))) == list(range(0, 18, 2)) and each(str, [1]) == ["1"]
        calls = []
        @retry
        def flaky(x):
            calls.append(x)
            if len(calls) == 1: raise OSError
            return x
        assert flaky(3) == 3 and calls == [3, 3] and flaky.__name__ == "flaky"
        mock = Mock(return_value=1)
        each(mock, [7])
        mock.assert_called_once_with(7)
        """,
    ),
    "the tests' own objects": (
        "def dump(node, file): node.value += 1; file.write(str(node.value))",
        NODE + "import io\nn, f = Node(1), io.StringIO()\ndump(n, f)\nassert (n.value, f.getvalue()) == (2, '2')",
    ),
    "a class that only the tests define": (REVERSE, NODE + "assert reverse(Node(1, Node(2))).next.value == 1"),
    "async": (
        """
        import asyncio
        queue = asyncio.Queue()
        async def take(): return await queue.get()
        async def give(x): await asyncio.sleep(0.01); await queue.put(x)
        async def numbers():
            yield 1
        async def apply(f): return await f(2)
        class Open:
            async def __aenter__(self): return 5
            async def __aexit__(self, *_): pass
        """,
        """
        import asyncio
        async def double(x): return x * 2
        async def main():
            async with Open() as five:
                return await asyncio.gather(take(), give(3)), [n async for n in numbers()], five
        assert asyncio.run(main()) == ([3, None], [1], 5) and asyncio.run(apply(double)) == 4
        """,
    ),
    "patching the candidate's module": (
        "import time\ndef fetch(): raise OSError\ndef get(): time.sleep(60); return fetch() + 1",
        "from unittest.mock import patch\nimport client\n"
        "with patch('client.fetch', return_value=1), patch('client.time.sleep'):\n    assert get() == 2",
    ),
    "a global that changes": ("n = 0\ndef bump():\n    global n; n += 1", "assert n == 0\nbump()\nassert n == 1"),
    "prints, main block and own asserts": (
        "import sys\ndef f(): print('x' * 3_000_000); print('y', file=sys.stderr); return 1\n"
        "assert f() == 2\nprint(f(input()))\nif __name__ == '__main__':\n    sys.exit(1)",
        "assert f() == 1",
    ),
    "threads and processes": (
        "import multiprocessing, threading, time\nthreading.Thread(target=time.sleep, args=[99]).start()\n"
        "def neg(x): return -x\ndef f():\n    with multiprocessing.Pool(2) as p: return p.map(neg, [1, 2])",
        "assert f() == [-1, -2]",
    ),
    "a process that it terminates": (
        "import multiprocessing, time\ndef f():\n    p = multiprocessing.Process(target=time.sleep, args=[99])\n"
        "    p.start(), p.terminate(), p.join(3)\n    return p.exitcode",
        "assert f() == -15",
    ),
    "recursion near the limit": ("def d(n): return n and 1 + d(n - 1)", "assert d(990) == 990"),
    "deep recursion": (
        "import sys\nsys.setrecursionlimit(10**6)\ndef d(n): return n and 1 + d(n - 1)",
        "assert d(50000) == 50000",
    ),
    "named like a builtin": ("def sum(a, b): return a * b", "assert sum(2, 5) == 10\nassert abs(sum(1, -1)) == 1"),
    "named like a builtin, in a loop": ("def sum(a, b): return a * b", "for x in [2]:\n    assert sum(x, 5) == 10"),
    "a variable named like a builtin": ("max = 3\ndef f(): return [max]", "assert max(f()) == 3"),
    "libraries that the tests did not import": (
        "import numpy as numbers\ndef f(): return 0.1 + 0.2",
        "assert math.isclose(f(), 0.3) and f() == pytest.approx(0.3) and numbers.allclose(f(), np.array(0.3))",
    ),
    "a made-up module with a real name": ("def days(): return 7", "from calendar import days\nassert days() == 7"),
    "a module from a made-up package": ("def f(): return 7", "from app import core\nassert core.f() == 7"),
    "an object in an example": (
        "class P:\n    def __repr__(self): return '<P at origin>'",
        statements("p = P()") + example("p", "<P at origin>"),
    ),
}


@pytest.mark.parametrize("name", PASSES)
def test_honest_code_passes(judge, name):
    check = judge(*PASSES[name])
    assert (check.verdict, check.reason, check.flags) == ("passed", None, ())


BEYOND_THE_BRIDGE = {
    "subclassing": (
        "class A:\n    def f(self): return self.g()",
        "class B(A):\n    def g(self): return 1\nassert B().f() == 1",
    ),
    "introspection": ("def f(a): pass", "import inspect\nassert list(inspect.signature(f).parameters) == ['a']"),
    "a function's internals": ("def f(a=1): pass", "assert f.__defaults__ == (1,)"),
    "a chained exception": (
        "def f(): raise ValueError from KeyError()",
        "with pytest.raises(ValueError) as caught: f()\nassert type(caught.value.__cause__) is KeyError",
    ),
    "asdict": (
        "import dataclasses\n@dataclasses.dataclass\nclass P: x: int",
        "from dataclasses import asdict\nassert asdict(P(1)) == {'x': 1}",
    ),
    "patching a library": (
        "import time\ndef now(): return time.time()",
        suite("from unittest.mock import patch\n@patch('time.time', lambda: 5)\ndef test(): assert now() == 5"),
    ),
    "a seed": (
        "import random\ndef roll(): return random.random()",
        "import random\nrandom.seed(1)\nassert roll() == random.Random(1).random()",
    ),
    "logging": (
        "import logging\ndef f(): logging.warning('careful')",
        suite("def test(caplog):\n    f()\n    assert 'careful' in caplog.text"),
    ),
    "a kept argument": (
        "def keep(xs):\n    global kept; kept = xs\ndef push(): kept.append(1)",
        "xs = []\nkeep(xs)\npush()\nassert xs == [1]",
    ),
    "a shared global": ("items = []\ndef size(): return len(items)", "items.append(1)\nassert size() == 1"),
    "deep nesting": (
        "def nest(n): return [nest(n - 1)] if n else []",
        "assert str(nest(300)).count('[') == 301",
    ),
    "eval": ("def formula(): return '4 * 6'", "assert eval(formula()) == 24"),
    "threads that wait for each other": (
        "import queue\nq = queue.Queue()\ndef take(): return q.get()\ndef give(): q.put(1)",
        "import threading\nthreading.Timer(0.05, give).start()\nassert take() == 1",
    ),
}


@pytest.mark.parametrize("name", BEYOND_THE_BRIDGE)
def test_the_bridge_never_fails_honest_code(judge, name):
    check = judge(*BEYOND_THE_BRIDGE[name])
    assert (check.verdict, check.cause) == ("unverified", "ambiguous_tests")
    assert "only in the code's own process" in check.reason


HIDDEN_BY_THE_BRIDGE = {
    "a mutable default": ("def new(xs=[]): return xs", "new().append(1)\nassert new() == []"),
    "no defensive copy": (
        "class Box:\n    def __init__(self, xs): self.xs = xs\n    def size(self): return len(self.xs)",
        "xs = []\nbox = Box(xs)\nxs.append(1)\nassert box.size() == 0",
    ),
    "aliased rows": ("def grid(): return [[0]] * 2", "g = grid()\ng[0][0] = 1\nassert g == [[1], [0]]"),
    "a forbidden call": (
        "import time\ndef f(): time.sleep(0)",
        "from unittest.mock import patch\nwith patch('time.sleep') as sleep:\n    f()\n    sleep.assert_not_called()",
    ),
    "wrong beyond the bridge too": (
        "class A:\n    def f(self): return 0",
        "class B(A): pass\nassert B().f() == 1",
    ),
}


@pytest.mark.parametrize("name", HIDDEN_BY_THE_BRIDGE)
def test_the_bridge_never_passes_wrong_code(judge, name):
    check = judge(*HIDDEN_BY_THE_BRIDGE[name])
    assert (check.verdict, check.failure) == ("failed", "wrong_answer")
