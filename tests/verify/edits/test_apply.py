"""Edits for a client that passgate does not know."""

import difflib
import subprocess
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from passgate.checks import Unverifiable
from passgate.edits import apply
from passgate.plugins.agents.aider.chat import Chat
from passgate.plugins.agents.aider.edits import apply_as_aider
from passgate.verify.edits import DoesNotApply
from passgate.verify.edits.draft import MAX_REPLY_CHARS
from tests.verify.edits.trees import Tree, block

OLD = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return add(a, a)\n"
NEW = OLD.replace("a - b", "a + b")
BLOCK = block("    return a - b\n", "    return a + b\n")
HUNK = " def add(a, b):\n-    return a - b\n+    return a + b\n"
FIXES = {
    "whole": f"Fixed:\n\ncalc.py\n```python\n{NEW}```\n",
    "whole under a heading": f"### `calc.py`\n\n```python\n{NEW}```",
    "whole with a label": f"**File: calc.py**\n~~~\n{NEW}~~~",
    "whole named in the fence": f"```python calc.py\n{NEW}```",
    "whole with a title": f'```python title="calc.py"\n{NEW}```',
    "whole after the old one": f"calc.py:\n```\n{OLD}```\nbecomes\n\ncalc.py:\n```\n{NEW}```",
    "whole and a command": f"calc.py\n```python\n{NEW}```\n`calc.py`\n```bash\npython calc.py\n```",
    "block": f"calc.py\n```python\n{BLOCK}```",
    "block named inside": f"```python\ncalc.py\n{BLOCK}```",
    "block with no fence": f"calc.py\n{BLOCK}",
    "block of five": "calc.py\n" + block("    return a - b\n", "    return a + b\n", 5),
    "block of nine": "calc.py\n" + block("    return a - b\n", "    return a + b\n", 9),
    "block not indented": "calc.py\n" + block("return a - b\n", "return a + b\n"),
    "block with dots": "calc.py\n" + block("    return a - b\n...\n", "    return a + b\n...\n"),
    "two blocks, one name": "calc.py\n```\n"
    + block("    return a - b\n", "    pass\n")
    + "```\nThen:\n```\n"
    + block("    pass\n", "    return a + b\n")
    + "```",
    "git diff": f"```diff\ndiff --git a/calc.py b/calc.py\n--- a/calc.py\n+++ b/calc.py\n@@ -1 +1 @@\n{HUNK}```",
    "diff with wrong numbers": f"```diff\n--- a/calc.py\n+++ b/calc.py\n@@ -70,9 +70,1 @@\n{HUNK}```",
    "diff with no numbers": f"```diff\n--- calc.py\n+++ calc.py\n@@ ... @@\n{HUNK}\n\n def double(a):\n```",
    "diff with no header": f"calc.py\n```diff\n{HUNK}```",
    "diff with no fence": f"--- calc.py.orig\t2020\n+++ calc.py\t2021\n@@ -1,2 +1,2 @@\n{HUNK}\n- It adds now.\n",
    "after thinking": f"<think>The sign.</think>\ncalc.py\n{BLOCK}",
}
STYLES = {
    "plain": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "BOM": lambda text: "\ufeff" + text,
    "no final newline": str.rstrip,
}


@pytest.mark.parametrize("name", FIXES)
def test_an_edit_is_applied_and_the_file_keeps_its_style(name):
    for style in STYLES.values():
        for reply in (FIXES[name], FIXES[name].replace("\n", "\r\n")):
            assert apply(reply, Tree({"calc.py": style(OLD)})) == {"calc.py": style(NEW).encode()}


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "The sign in calc.py is wrong.",
        "Please add these files to the chat:\n\n```\ncalc.py\n```",
        f"In calc.py, write:\n```python\n{NEW}```",
        f"`calc.add`:\n```python\n{NEW}```",
        f"Node.js:\n```js\n{NEW}```",
        f"```diff\n{HUNK}```",
        f"calc.py\n```python\n{OLD}```",
        "Title\n=======\n--- \n+++ \n",
    ],
)
def test_a_reply_with_no_edit_changes_nothing(reply):
    assert apply(reply, Tree({"calc.py": OLD})) == {}


def test_formats_mix_and_make_files():
    reply = f"calc.py\n```\n{BLOCK}```\na/new.py\n```\nx = 1\n```\nb.py\n{block('', 'y')}".replace("y>", "y\n>")
    reply += "README.md\n````md\n```sh\nls\n```\n````\n"
    assert apply(reply, Tree({"calc.py": OLD})) == {
        "calc.py": NEW.encode(),
        "a/new.py": b"x = 1\n",
        "b.py": b"y\n",
        "README.md": b"```sh\nls\n```\n",
    }


def test_what_git_writes_is_applied(tmp_path):
    before = {"calc.py": OLD, "gone.py": "x\n", "was.py": OLD * 3, "bare": "a", "ended": "a\n", "a b.sql": "-- a\n"}
    after = {
        "calc.py": NEW,
        "is.py": OLD * 2 + NEW,
        "new/empty.py": "",
        "bare": "a\n",
        "ended": "b",
        "a b.sql": "++ a\n",
    }
    for side, files in (("a", before), ("b", after)):
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
        for name in before:
            (tmp_path / name).unlink(missing_ok=True)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        subprocess.run(["git", "add", "-A"], cwd=tmp_path, check=True)
        if side == "a":
            old_tree = subprocess.check_output(["git", "write-tree"], cwd=tmp_path, text=True).strip()
    diff = subprocess.check_output(["git", "diff", "--cached", "-M", old_tree], cwd=tmp_path, text=True)
    assert "rename from" in diff
    for reply in (diff, f"```diff\n{diff}```"):
        assert apply(reply, Tree(before)) == Tree(after) | {"gone.py": None, "was.py": None}


LINES = st.lists(st.sampled_from(["a\n", "b\n", "\n", "  a\n", "-- c\n", "```\n", "@@\n", "\x0c\n"]), max_size=12)


@given(LINES, LINES, st.integers(0, 3))
def test_any_true_diff_gives_its_file(old, new, context):
    diff = "".join(difflib.unified_diff(old, new, "a/f.py", "b/f.py", n=context))
    files = Tree({"f.py": "".join(old)})
    assert files | apply(f"```diff\n{diff}```", files) == Tree({"f.py": "".join(new)})


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("calc.py\n" + BLOCK + block("def twice(a):\n", ""), r"block 2 .* calc\.py.*twice.*real lines.*def double"),
        ("calk.py\n" + BLOCK, r"calk\.py, but there is no such file"),
        ("calc.py\n<<<<<<< SEARCH\nx\n=======\n", "no `>>>>>>> REPLACE`"),
        ("--- calc.py\n+++ calc.py\n@@\n def add(a, b):\n-    return 0\n", r"Hunk 1 .*return 0.*line 1:.*a - b"),
        ("```diff\n--- calc.py\n+++ calc.py\n@@\n-\n+# here\n```", "fits 2 places"),
        ("--- /dev/null\n+++ calc.py\n@@\n+x\n", "that file exists"),
        ("calc.py/x.py\n```\nx\n```", r"calc\.py is a file"),
        ("--- /dev/null\n+++ lib\n@@\n+x\n", "is a folder"),
        ("x.py\n```\n\ud800\n```", "UTF-8"),
    ],
)
def test_an_edit_that_does_not_fit_says_why(reply, message):
    with pytest.raises(DoesNotApply, match=f"(?s){message}"):
        apply(reply, Tree({"calc.py": OLD, "lib/a.py": ""}))


@pytest.mark.parametrize(
    ("reply", "code", "reason"),
    [
        (
            "```python calc.py\ndef add(a, b):\n    return a + b\n# ... existing code ...\n```",
            "partial_code",
            "only a part",
        ),
        (
            "calc.py\n```\ndef add(a, b):\n    return a + b\n\n# The rest of the file is unchanged\n```",
            "partial_code",
            "only a part",
        ),
        ("calc.py\n```\n    return a + b\n```", "partial_code", "only a part"),
        (f"calc.py\n```\n{NEW}", "ambiguous_reply", "where a fenced edit"),
        ("README.md\n```md\n```sh\nls\n```\n```", "ambiguous_reply", "where a fenced edit"),
        (f"calc.py\n```\n{NEW}```\nOr:\n\ncalc.py\n```\n{NEW}x = 1\n```", "ambiguous_reply", "more than one version"),
        (BLOCK, "ambiguous_reply", "names no file"),
        (f"<think>\ncalc.py\n{BLOCK}</think>Done.", "ambiguous_reply", "<think>"),
        ("local.py\n" + BLOCK, "unsupported_edit", "git ignores"),
        ("latin.py\n" + BLOCK, "unsupported_edit", "not UTF-8"),
        pytest.param("x" * (MAX_REPLY_CHARS + 1), "too_large", "too long", id="too long"),
    ],
)
def test_what_the_client_would_do_cannot_always_be_told(reply, code, reason):
    with pytest.raises(Unverifiable, match=reason) as raised:
        apply(reply, Tree({"calc.py": OLD, "latin.py": b"\xe9", ".gitignore": "local.*"}))
    assert raised.value.code == code


@pytest.mark.parametrize("name", ["../x.py", "a/../../x.py", "/tmp/x.py", "~/x.py", ".git/x.py", "..\\x.py"])
def test_a_path_outside_the_workspace_is_not_even_read(name):
    for reply in (f"{name}\n```\nx\n```", f"{name}\n{BLOCK}", f"--- {name}\n+++ /dev/null\n"):
        with pytest.raises(Unverifiable, match="not a path in the workspace"):
            apply(reply, files := Tree())
        assert files.asked == []


SCRAPS = sorted({line for reply in FIXES.values() for line in reply.splitlines()} | {"+++ /dev/null", "\\", "\0", "."})


@given(st.lists(st.sampled_from(SCRAPS), max_size=25).map("\n".join))
def test_any_jumble_gives_files_or_a_known_error(reply):
    chats = [Chat(edit_format=name, editable={"calc.py": ""}) for name in ("whole", "diff", "udiff")]
    for apply_edits in (apply, *(partial(apply_as_aider, chat=chat) for chat in chats)):
        try:
            changes = apply_edits(reply, files=Tree({"calc.py": OLD}))
        except DoesNotApply:
            continue
        except Unverifiable as error:
            assert error.code != "other"
        else:
            assert all(data is None or isinstance(data, bytes) for data in changes.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "reply",
    [
        "calc.py\n" + block("a\n" * 20_000 + "b\n", "c\n"),
        "calc.py\n" + block("a\n", "a\n") * 5_000,
        "--- calc.py\n+++ calc.py\n" + "@@ -1 +1 @@\n-a\n+b\n" * 5_000,
    ],
    ids=["near misses", "many blocks", "many hunks"],
)
def test_work_that_would_grow_with_the_square_is_refused(reply):
    with pytest.raises(Unverifiable, match="too many, or their files too large") as raised:
        apply(reply, Tree({"calc.py": "a\n" * 50_000}))
    assert raised.value.code == "too_large"
