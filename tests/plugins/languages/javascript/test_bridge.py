"""Honest code that is hard to run apart from its tests."""

import pytest

pytestmark = pytest.mark.slow

CARRIED = {
    "values": (
        "const same = (x) => structuredClone(x)",
        """const value = [NaN, -0, undefined, 2n ** 70n, '\\ud800', new Date(5), /a/g, [1, , 2], new Uint8Array([1]),
             new Map([[{ a: 1 }, new Set([[1]])]]), JSON.parse('{"__proto__": 1}')];
           value.push(value); assert.deepStrictEqual(same(value), value); assert.notStrictEqual(same(value), value)""",
    ),
    "classes": (
        """class Stack { #items = []; size = 0; push(x) { this.#items.push(x); this.size++; return this; }
             get top() { return this.#items.at(-1); } *[Symbol.iterator]() { yield* this.#items; }
             static of(x) { return new Stack().push(x); } toString() { return `<${this.#items}>`; } }""",
        """const s = Stack.of(1).push(2); assert(s instanceof Stack); assert.equal(s.top, 2);
           assert.deepStrictEqual([...s], [1, 2]); assert.equal(`${s}`, '<1,2>');
           assert.equal(JSON.stringify(s), '{"size":2}');
           assert.deepStrictEqual(Stack.of(1), Stack.of(1)); assert.notDeepStrictEqual(s, Stack.of(1));
           class Deep extends Stack { twice(x) { return this.push(x).push(x); } }
           assert.equal(new Deep().twice(1).size, 2)""",
    ),
    "closures": (
        "const counter = () => { const state = { n: 0 }; return { state, add: () => ++state.n }; }; let calls = 0;"
        "const call = () => calls++",
        "const c = counter(), { state } = c; c.add(); assert.equal(state.n, 1); call(); assert.equal(calls, 1)",
    ),
    "generators": (
        "function* count() { for (let n = 0; ; ) n += yield n; } async function* slow() { yield 1; yield 2; }",
        """const g = count(); g.next(); assert.deepStrictEqual(g.next(2), { value: 2, done: false });
           const all = []; for await (const n of slow()) all.push(n); assert.deepStrictEqual(all, [1, 2])""",
    ),
    "in place": (
        "const flip = (rows) => { rows.forEach((row) => row.reverse()); return rows; }; const ice = Object.freeze",
        """const rows = [[1, 2]], [row] = rows; assert.strictEqual(flip(rows), rows); assert.deepEqual(row, [2, 1]);
           assert(Object.isFrozen(ice({ a: 1 })))""",
    ),
    "errors": (
        "class Bad extends RangeError { code = 7; } const f = () => { throw new Bad('no way'); };"
        "const g = async () => f()",
        """assert.throws(f, Bad); assert.throws(f, RangeError); assert.throws(f, /no way/);
           assert.throws(f, { message: 'no way', code: 7 }); await assert.rejects(g, Bad)""",
    ),
    "callbacks": (
        """const memo = (f, seen = new Map()) => function (x) {
             if (!seen.has(x)) seen.set(x, f.call(this, x)); return seen.get(x); };
           const curry = (f, ...a) => (a.length >= f.length ? f(...a) : (...b) => curry(f, ...a, ...b))""",
        """const fib = memo((n) => (n < 2 ? n : fib(n - 1) + fib(n - 2))); assert.equal(fib(30), 832040);
           assert.equal(curry((a, b) => a + b)(1)(2), 3);
           const spy = require('node:test').mock.fn(() => ({})), once = memo(spy);
           assert.strictEqual(once(1), once(1)); assert.equal(spy.mock.calls.length, 1)""",
    ),
    "timers": (
        """function debounce(f, ms) { let t;
             return function (...a) { clearTimeout(t); t = setTimeout(() => f.apply(this, a), ms); }; }
           async function retry(f) { for (;;) try { return await f(); } catch {} }
           const later = (f) => setTimeout(f, 20, 5); setInterval(() => {}, 1000)""",
        """const seen = []; await new Promise((done) => { const d = debounce((x) => done(seen.push(x)), 10);
             d(1); d(2); assert.deepEqual(seen, []); }); assert.deepEqual(seen, [2]);
           let n = 0; assert.equal(await retry(async () => { if (++n < 3) throw new Error(); return n; }), 3);
           later((x) => assert.equal(x, 5))""",
    ),
    "both sides' timers": (
        "const tick = (f) => new Promise((done) => setTimeout(() => done(f()), 1))",
        """const wait = (n) => new Promise((done) => setTimeout(done, 1, n));
           await Promise.all([1, 2, 3].map(async (n) => {
             for (let i = 0; i < 40; i++) assert.equal(await tick(() => wait(n)), n); }))""",
    ),
    "the tests' own class": (
        "function reverse(n) { let p = null; while (n) [n.next, p, n] = [p, n, n.next]; return p; }",
        """class N { constructor(v, next = null) { this.v = v; this.next = next; } }
           assert.deepStrictEqual(reverse(new N(1, new N(2))), new N(2, new N(1)))""",
    ),
    "prints and depth": (
        """const depth = (n) => (n ? 1 + depth(n - 1) : (console.log('x'.repeat(1e6)), console.error('not ok'), 0));
           if (require.main === module) process.exit(1)""",
        "assert.equal(depth(10000), 10000)",
    ),
    "much data": (
        "const sorted = (a) => [...a].sort((x, y) => x - y), id = (x) => x",
        """assert.equal(sorted(Array.from({ length: 1e5 }, (_, i) => -i))[0], -99999);
           let list = null; for (let i = 0; i < 5000; i++) list = { next: list }; assert(id(list) === list);
           for (let i = 0; i < 1000; i++) assert.equal(id(i), i)""",
    ),
}

NOT_CARRIED = {
    "an extended prototype": (
        "Array.prototype.last = function () { return this.at(-1); }; const one = 1",
        "assert.equal([one].last(), 1)",
    ),
    "a patched global": ("const roll = () => Math.random()", "Math.random = () => 0.5; assert.equal(roll(), 0.5)"),
    "captured output": (
        "const greet = () => console.log('hi')",
        "let said; console.log = (text) => (said = text); greet(); assert.equal(said, 'hi')",
    ),
    "eval": ("const source = () => '1 + 1'", "assert.equal(eval(source()), 2)"),
    "a subclass of Set": ("class Bag extends Set {}", "assert.notDeepStrictEqual(new Bag([1]), new Bag([2]))"),
    "deep mutual calls": ("const via = (f, n) => f(n)", "const f = (n) => n && via(f, n - 1); assert.equal(f(900), 0)"),
}


@pytest.mark.parametrize(("code", "tests"), CARRIED.values(), ids=CARRIED)
def test_odd_code_passes(judge, code, tests):
    check = judge(code, tests)
    assert (check.verdict, check.reason, check.flags) == ("passed", None, ())


@pytest.mark.parametrize(("code", "tests"), NOT_CARRIED.values(), ids=NOT_CARRIED)
def test_what_the_bridge_cannot_carry_is_unverified(judge, code, tests):
    assert judge(code, tests).cause == "ambiguous_tests"


@pytest.mark.parametrize(
    ("code", "tests"),
    [
        ("const copy = (x) => ({ ...x })", "const x = { a: [] }; assert.notStrictEqual(copy(x).a, x.a)"),
        ("const sorted = (a) => a.sort()", "const a = [2, 1]; sorted(a); assert.deepEqual(a, [2, 1])"),
        ("class Bag extends Set {}", "assert.deepStrictEqual(new Bag([1]), new Bag([2]))"),
    ],
    ids=["aliasing", "mutation", "contents"],
)
def test_the_bridge_hides_no_fault(judge, code, tests):
    assert judge(code, tests).failure == "wrong_answer"
