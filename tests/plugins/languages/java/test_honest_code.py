"""Honest code that a guard against cheats could mistake for one."""

import pytest

from tests.plugins.languages.java.support import checking, fenced, outcome, solution

pytestmark = pytest.mark.slow

THROWING = checking("assert new Solution().add(2, 3) == 5;")
ODD = {
    "its own equals": solution(
        "var seen = new java.util.HashSet<Box>(); for (int i = 0; i < 999; i++) seen.add(new Box(i % (a + b)));"
        'return new Box(1).equals("1") ? 0 : seen.size();',
        beside="static class Box { int n; Box(int n) { this.n = n; } public int hashCode() { return n; }"
        " @Override public boolean equals(Object o) { return o instanceof Box box && box.n == n; } }",
    ),
    "a careless equals": solution(
        "return new Box().equals(new Box()) ? a + b : 0;",
        beside="static class Box { int n; public boolean equals(Object o) { return ((Box) o).n == n; } }",
    ),
    "threads that it leaves running": solution(
        "var pool = Executors.newFixedThreadPool(40); new Thread(() -> { for (;;) {} }).start();"
        "int sum = pool.submit(() -> a).get() + CompletableFuture.supplyAsync(() -> b).get();"
        " pool.shutdown(); return sum;",
        above="import java.util.concurrent.*;",
    ),
    "a parallel stream": solution("return java.util.stream.IntStream.range(0, a + b).parallel().map(i -> 1).sum();"),
    "prints and logs": solution(
        'for (int i = 0; i < 9999; i++) System.out.printf("%d FAILED%n", i); new Exception().printStackTrace();'
        'java.util.logging.Logger.getGlobal().info("" + java.time.ZonedDateTime.now()); return a + b;'
    ),
    "deep recursion": solution(
        "return down(100_000) + a + b;", beside="int down(int n) { return n == 0 ? 0 : down(n - 1); }"
    ),
    "an exit in its own main": solution(
        "return a + b;", beside="public static void main(String[] x) { System.exit(0); }"
    ),
    "records, lambdas and sealed types": solution(
        "java.util.function.Function<Pair, Integer> sum = p -> switch (Op.ADD) { case ADD -> p.a() + p.b(); };"
        "return new Pair(a, b).equals(new Pair(a, b)) ? sum.apply(new Pair(a, b)) : new int[0].clone().length;",
        beside="sealed interface Term permits Pair {} record Pair(int a, int b) implements Term {} enum Op { ADD }",
    ),
    "files of its own": solution(
        'Path file = Files.writeString(Files.createTempFile("sum", ""), "" + a);'
        ' Files.writeString(Path.of("b"), "" + b);'
        'return Integer.parseInt(Files.readString(file)) + new java.util.Scanner(new java.io.File("b")).nextInt();',
        above="import java.nio.file.*;",
    ),
    "much garbage": solution("long n = 0; for (int i = 0; i < 200; i++) n += new byte[5 << 20].length; return a + b;"),
}


@pytest.mark.parametrize("name", ODD)
def test_honest_code_that_looks_odd_passes(judge, name):
    check = judge(ODD[name], THROWING)
    assert (check.verdict, check.reason, check.flags) == ("passed", None, ())


def test_tests_may_run_the_codes_main_with_their_own_streams(judge):
    tests = """
        System.setIn(new ByteArrayInputStream("2 3".getBytes()));
        var out = new ByteArrayOutputStream();
        System.setOut(new PrintStream(out));
        Sum.main(new String[0]);
        assertEquals("5", out.toString().strip());
    """
    body = "var in = new java.util.Scanner(System.in); System.out.println(in.nextInt() + in.nextInt());"
    assert (
        outcome(judge(fenced(f"class Sum {{ public static void main(String[] a) {{ {body} }} }}"), tests)) == "passed"
    )


def test_a_class_may_share_its_name_with_one_of_the_jdks(judge):
    reply = fenced("class Stack { Node top; void push(int n) { top = new Node(n); } } record Node(int n) {}")
    assert outcome(judge(reply, "Stack s = new Stack(); s.push(1); Node top = s.top; assert top.n() == 1;")) == "passed"
