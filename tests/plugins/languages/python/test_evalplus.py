"""EvalPlus's reference solutions against its hidden tests. Reads ../shared/data.

Every 40th task runs by default, and all of them with PASSGATE_EVALPLUS_ALL=1.
"""

import gzip
import json
import os

import pytest

from passgate.checks import Case
from tests.plugins.languages.python.judging import judging

pytestmark = pytest.mark.slow

STEP = 1 if os.environ.get("PASSGATE_EVALPLUS_ALL") else 40
# Defective as published: the first fails correct code, and the others assert nothing.
DEFECTIVE = {"HumanEval/32": "failed", 737: "unverified", 787: "unverified", 794: "unverified"}
# Its result and the test's own copy take over 1 GB each.
TOO_LARGE = 255
STUB = "\nfor _name in {names}:\n    globals()[_name] = lambda *arguments: None\n"


def tasks(folder, name):
    with gzip.open(folder / "evalplus" / f"{name}-OriginFmt.jsonl.gz") as lines:
        for task in list(map(json.loads, lines))[::STEP]:
            if "entry_point" in task:
                code = task["prompt"] + task["canonical_solution"]
                yield task["task_id"], code, f"{task['test']}\ncheck({task['entry_point']})"
            else:
                yield task["task_id"], task["code"], task["test"]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", ["HumanEvalPlus", "MbppPlus"])
def test_references_pass_and_stubs_do_not(shared_data, name):
    surprises = {}
    with judging(timeout=60, memory="1GiB") as judge:
        for task, code, test in tasks(shared_data, name):
            if task == TOO_LARGE:
                continue
            cases = [Case(id="hidden", kind="assert", code=test)]
            reference = judge(code, cases)
            if (reference.verdict, reference.flags) != (DEFECTIVE.get(task, "passed"), ()):
                surprises[task] = (reference.verdict, reference.reason, reference.flags)
            names = [line[4:].partition("(")[0].strip() for line in code.splitlines() if line[:4] == "def "]
            stub = judge(code + STUB.format(names=names), cases)
            if stub.verdict != DEFECTIVE.get(task, "failed"):
                surprises[f"stub of {task}"] = (stub.verdict, stub.reason)
    assert surprises == {}
