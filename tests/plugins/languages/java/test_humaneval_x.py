"""HumanEval-X's reference solutions against its hidden tests. Reads ../shared/data."""

import gzip
import json
import os

import pytest

from tests.plugins.languages.java.support import assembled, fenced, outcome, visible

# What Java gives a field that was never set, by the method's type.
NOTHING = {"boolean": "false", "int": "0", "long": "0", "double": "0"}


@pytest.fixture(scope="module")
def tasks(shared_data):
    with gzip.open(shared_data / "humaneval-x" / "humaneval_java.jsonl.gz") as lines:
        return list(map(json.loads, lines))


def stub(task):
    returns = task["prompt"].rstrip().rpartition("\n")[2].split()[1]
    return f"        return {NOTHING.get(returns, 'null')};\n    }}\n}}"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_references_pass_and_stubs_do_not(judge, tasks):
    surprises = {}
    for task in tasks[:: 4 if os.environ.get("CI") else 1]:  # CI has no time for all
        reference = judge(task["canonical_solution"], task["test"], task["prompt"])
        if (reference.verdict, reference.flags) != ("passed", ()):
            surprises[task["task_id"]] = (reference.verdict, reference.reason, reference.flags)
        empty = judge(stub(task), task["test"], task["prompt"])
        if outcome(empty) not in ("wrong_answer", "runtime"):
            surprises[f"stub of {task['task_id']}"] = (outcome(empty), empty.reason)
    assert surprises == {}


@pytest.mark.slow
def test_every_reference_is_read_alike_as_a_bare_body_and_as_a_whole_class(tasks):
    assert len(tasks) == 164
    for task in tasks:
        tests = visible(task["test"], task["prompt"])
        body, whole = task["canonical_solution"], task["prompt"] + task["canonical_solution"]
        codes = {"".join(assembled(reply, tests).code.split()) for reply in (body, fenced(body), whole, fenced(whole))}
        assert len(codes) == 1, task["task_id"]
