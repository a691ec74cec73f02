"""Rust's tests among its code are crossed with that code."""

import pytest

from tests.plugins.toolchains.samples import CARGO

pytestmark = [pytest.mark.anyio, pytest.mark.slow, pytest.mark.timeout(900)]

LIB = """pub fn add(a: i32, b: i32) -> i32 {
    %s
}

#[cfg(test)]
mod tests {
    #[test]
    fn adds() {
        assert!(super::add(2, 3) %s);
    }
}
"""


async def test_a_test_among_code_may_pin_a_change_but_not_hide_one(bench):
    files = {"Cargo.toml": CARGO, "src/lib.rs": LIB % ("a + b", "== 5")}
    pinned, loosened = [await bench.judge(files, {"src/lib.rs": LIB % ("a * b", how)}) for how in ("== 6", "> 0")]
    assert (pinned.verdict, pinned.changed_tests) == ("passed", ("shop::tests::adds",)), pinned.reason
    assert loosened.failure == "tampered", loosened.reason
