import pytest

from passgate.verify.workspace.old_failures import TaskScope


@pytest.mark.parametrize(
    ("prompt", "allowed"),
    [
        ("Round to cents. passgate:edit-tests", True),
        ("(Passgate:Edit-Tests) The test for totals is wrong.", True),
        ("Round to cents, and update the tests.", False),
        ("Correct the bug, keep the tests green", False),
        ("See no-passgate:edit-tests and passgate:edit-tests-later", False),
    ],
)
def test_only_the_marker_lets_tests_change(prompt, allowed):
    assert TaskScope(prompt=prompt).allows_test_edits is allowed
