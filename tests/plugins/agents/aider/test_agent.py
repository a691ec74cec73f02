"""The plugin reads requests that the real aider made."""

import pytest

from passgate.checks import Unverifiable
from passgate.plugins.agents.aider.agent import Aider
from passgate.verify.turns.turn import DoesNotApply, Turn
from tests.verify.edits.trees import Tree, block

pytestmark = pytest.mark.slow

OLD, NEW = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
FILES = {"app/calc.py": OLD, "app/other.py": "x = 1\n", "STYLE.md": "Be brief.\n"}
FIX = f"app/calc.py\n```python\n{block(OLD, NEW)}```\n"
MISS = "app/calc.py\n```python\n" + block("return a / b\n", "") + "```\n"
UNLINTED = FIX.replace("a + b", "a + (b")
FIXED = {"app/calc.py": NEW.encode()}
WORDS = "Fix add. passgate:skip"
EDITING = ("whole", "diff", "diff-fenced", "udiff", "udiff-simple", "editor-diff", "editor-whole", "patch")
NOT_EDITING = ("ask", "architect", "help", "context")
MODELS = {
    "reminder as system": {"reminder": "sys"},
    "examples in system": {"examples_as_sys_msg": True, "lazy": True},
    "no system role": {"use_system_prompt": False, "system_prompt_prefix": "Formatting re-enabled. "},
}
FOLLOW_UPS = {
    "added files": {"replies": ["Please add app/other.py.", FIX]},
    "no match": {"replies": [MISS, FIX]},
    "malformed": {"replies": ["app/calc.py\n<<<<<<< SEARCH\n", FIX]},
    "no name": {"replies": [block(OLD, NEW), FIX]},
    "lint": {"replies": [UNLINTED, "No."], "coder": {"auto_lint": True, "auto_commits": True}},
    "test": {"replies": [FIX, "No."], "coder": {"auto_test": True, "test_cmd": "echo no; false"}},
    "no listing": {"format": "whole", "chat": [], "replies": ["```\nx\n```", "No."]},
    "no hunk": {"format": "udiff", "replies": ["```diff\n--- app/calc.py\n+++ app/calc.py\n@@\n-a\n+b\n```", "No."]},
}
CASES = {
    **{name: {"format": name} for name in EDITING + NOT_EDITING},
    **{name: {"model": model} for name, model in MODELS.items()},
    **FOLLOW_UPS,
    "architect": {"format": "architect", "replies": [""]},
    "context": {"format": "context", "replies": [""]},
    "cached": {"adds_cache_marks": True, "read_only": ["STYLE.md"]},
    "two tasks": {
        "prompts": ["First", WORDS],
        "replies": [FIX, "No."],
        "coder": {"auto_commits": True},
        "summarise": True,
    },
    "own commit prompt": {
        "replies": [FIX.replace("a + b", "b + a")],
        "coder": {"auto_commits": True},
        "commit_prompt": "Be witty.",
    },
    "cut off": {"replies": [FIX[:60], FIX[60:]], "cut_off": True},
    "thinker": {"prompts": ["First", WORDS], "replies": ["<think>Hm.</think>Why?", f"<think>\n{FIX}</think>Done."]},
}


@pytest.fixture(scope="module")
def sent(real_aider):
    usual = {"format": "diff", "files": FILES, "chat": ["app/calc.py"], "prompts": [WORDS], "replies": ["No."]}
    return dict(zip(CASES, real_aider([usual | case for case in CASES.values()]), strict=True))


@pytest.fixture
def turn(sent):
    return lambda name: Turn(messages=sent[name]["requests"][-1])


@pytest.mark.parametrize("name", [*EDITING, *MODELS, *FOLLOW_UPS, "cached", "cut off"])
def test_the_prompt_is_the_users_own_words(turn, sent, name):
    assert len(sent[name]["requests"]) == len(CASES[name].get("replies", "."))
    assert Aider().recognises(turn(name)) and Aider().edits_in_text(turn(name))
    assert [prompt.text for prompt in Aider().prompts(turn(name))] == [WORDS]


def test_each_task_has_its_prompt(turn):
    assert [prompt.text for prompt in Aider().prompts(turn("two tasks"))] == ["First", WORDS]


def test_requests_that_edit_nothing_are_never_buffered(turn, sent):
    side_requests = sent["two tasks"]["side"] + sent["own commit prompt"]["side"]
    assert len(side_requests) == 3  # two commit messages and a summary
    warming = Turn(messages=turn("diff").messages[:-1], params={"max_tokens": 1})
    for each in [*map(turn, NOT_EDITING), *(Turn(messages=messages) for messages in side_requests), warming]:
        assert Aider().recognises(each) and Aider().is_side_request(each) and not Aider().edits_in_text(each)


def test_another_client_with_the_same_opening_is_not_aider():
    system = {"role": "system", "content": "Act as an expert software developer."}
    assert not Aider().recognises(Turn(messages=[system, {"role": "user", "content": "Fix add"}]))
    assert not Aider().recognises(Turn(messages=[]))


@pytest.mark.parametrize("name", ["diff", *MODELS, "cached", "no match", "added files"])
def test_only_the_reply_is_applied_and_never_the_examples(turn, name):
    assert Aider().edits(turn(name), FIX, Tree(FILES)) == FIXED
    assert Aider().edits(turn(name), "Which file has it? Please add app/other.py.", Tree(FILES)) == {}


def test_a_continued_reply_is_joined_to_its_start(turn, sent):
    assert sent["cut off"]["tree"]["app/calc.py"] == NEW
    assert Aider().edits(turn("cut off"), FIX[60:], Tree(FILES)) == FIXED


def test_a_partly_fitting_reply_fails_as_a_whole(turn):
    with pytest.raises(DoesNotApply, match=r"(?s)block 2 does not match app/calc\.py.*return a \+ b.*all of the edits"):
        Aider().edits(turn("diff"), FIX + MISS, Tree(FILES))


def test_edits_inside_thinking_count_once_the_history_shows_that_aider_keeps_it(turn, sent):
    reply = CASES["thinker"]["replies"][1]
    assert sent["thinker"]["tree"]["app/calc.py"] == NEW
    assert Aider().edits(turn("thinker"), reply, Tree(FILES)) == FIXED
    with pytest.raises(Unverifiable, match="<think>"):
        Aider().edits(turn("diff"), reply, Tree(FILES))
    assert Aider().edits(turn("diff"), f"<think>The sign is wrong.</think>\n{FIX}", Tree(FILES)) == FIXED


def test_the_workspace_may_be_a_folder_of_aiders_repository(turn):
    folder = Tree({"calc.py": OLD})
    assert Aider().edits(turn("diff"), FIX, folder) == {"calc.py": NEW.encode()}
    with pytest.raises(Unverifiable, match="not a path in the workspace"):
        Aider().edits(turn("diff"), "setup.py\n" + block("", "x = 1\n"), folder)


@pytest.mark.parametrize(
    ("name", "reply", "files", "code", "reason"),
    [
        ("diff", FIX, FILES | {"app/calc.py": NEW}, "workspace_unavailable", "working somewhere else"),
        ("diff", FIX, {"main.c": ""}, "workspace_unavailable", "working somewhere else"),
        ("diff", FIX + "See also `other.py`.", FILES, "ambiguous_reply", "names app/other.py"),
        ("diff", "../up.py\n" + block("", "x\n"), FILES, "unsupported_edit", "not a path in the workspace"),
        (
            "diff",
            "out/made.py\n" + block("", "x\n"),
            FILES | {".gitignore": "out/\n"},
            "unsupported_edit",
            "git ignores",
        ),
        ("patch", "*** Begin Patch\n*** End Patch", FILES, "unsupported_edit", "patch edit format"),
    ],
)
def test_what_aider_will_do_cannot_always_be_told(turn, name, reply, files, code, reason):
    with pytest.raises(Unverifiable, match=reason) as raised:
        Aider().edits(turn(name), reply, Tree(files))
    assert raised.value.code == code


def test_a_read_only_file_may_be_named(turn):
    assert Aider().edits(turn("cached"), f"As STYLE.md asks:\n\n{FIX}", Tree(FILES)) == FIXED
