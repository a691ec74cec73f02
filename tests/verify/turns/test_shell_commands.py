"""Whether a shell command writes to the project."""

import pytest

from passgate.verify.turns.shell_commands import script_writes

COMMANDS = {
    True: [
        "echo x > cart.py",
        "printf x>>src/cart.py",
        "cat <<'EOF' > cart.py\nif a > b: it's\nEOF",
        "cat <<A <<B\na\nA\nb\nB\ntouch cart.py",
        "apply_patch <<'P'\n*** Begin Patch\nP",
        "cd src && sed -i.bak 's/a/b/' cart.py",
        "sed -Ei '' 's/a|b/c/' cart.py",
        "perl -pi -e 's/a/b/' cart.py",
        "grep -l a *.py | xargs sed -i s/a/b/",
        "echo x | sudo tee cart.py >/dev/null",
        "git -C . apply fix.diff",
        "patch -p1 < fix.diff",
        "mv a.py b.py",
        "rm old.py",
        'bash -lc "echo \\"x\\" > cart.py"',
        "python3 - <<EOF\nPath('cart.py').write_text(s)\nEOF",
    ],
    False: [
        "ls -la && cat cart.py | head -20",
        "grep -rn 'a > b' . 2>/dev/null",
        'rg "sed -i" 2>&1 # > notes.md',
        "nl -ba cart.py | sed -n '10,20p'",
        "git --no-pager diff; git status",
        "git apply --check fix.diff",
        "find . -name '*.py' | sort | wc -l",
        "cat <<EOF\nrm cart.py > x\nEOF",
        "if [[ a > b ]]; then echo $((2 > 1)); fi",
        "LC_ALL=C timeout 5 grep -i a \\\n cart.py",
        "pytest -q",
        ".venv/bin/python3 -m pytest --junitxml=report.xml 2>&1 | tail",
        "git add -A && git commit -m 'Fix the total' && git push",
    ],
    None: [
        "uv run pytest --snapshot-update",
        "npm test",
        "pytest > run.log",
        "ruff format .",
        "echo x > /tmp/try.py",
        "cd /tmp && echo x > try.py",
        "rm -rf build",
        "echo x > .tinker/plans/cart.md",
        "git checkout main",
        "find . -name '*.pyc' -delete",
        "sed 'w out.py' cart.py",
        "perl -Mstrict check.pl",
        'echo "$(./generate)"',
        "python3 -c \"print(open('cart.py').read())\"",
    ],
}


@pytest.mark.parametrize(("writes", "command"), [(key, command) for key in COMMANDS for command in COMMANDS[key]])
def test_shell_commands(writes, command):
    assert script_writes(command) is writes
