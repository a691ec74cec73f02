import pytest

from passgate.verify.task.directives import lets_tests_change


@pytest.mark.parametrize(
    ("prompt", "allowed"),
    [
        ("Round to cents, and update the tests.", True),
        ("Remove the obsolete login tests", True),
        ("The test for totals is wrong.", True),
        ("Fix the failing tests.", False),
        ("Fix total(). Do not change the tests.", False),
        ("Make it pass without modifying any tests", False),
        ("Change cart.py so the tests pass", False),
        ("Update the cart to make the tests green", False),
    ],
)
def test_whether_the_user_lets_tests_change(prompt, allowed):
    assert lets_tests_change(prompt) is allowed
