"""Seeded replies in aider's formats, with the slips that models make."""

import random

from tests.verify.edits.trees import block

NAMES = ("calc.py", "shop/cart.py", "shop/tax_rules.py", "notes.md")
COMMON = ("    pass", "", "", "    ", "x = 1", "max = 1", "    ...", "# see calc.py", "\treturn None", "é = 1")


class Model:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.files = {name: self._file() for name in NAMES} | {".gitignore": "build/\n"}
        self.chat = self.random.sample(NAMES, self.pick(1, 2, 3, 3))
        self.fence = ("```", "```")
        if self.rarely(0.2):
            extra, self.fence = self.pick(("```\n", ("````", "````")), ("````\n", ("<source>", "</source>")))
            self.files[self.chat[0]] = extra + self.files[self.chat[0]]

    def case(self, edit_format):
        kind = "whole" if "whole" in edit_format else "udiff" if "udiff" in edit_format else "blocks"
        parts = [self._prose() + getattr(self, f"_{kind}")() for _ in range(self.pick(1, 1, 2, 3))]
        reply = "".join(parts) + self._prose()
        if self.rarely():
            reply = reply[: self.random.randrange(len(reply))]
        if self.rarely(0.03):
            reply = reply.replace("\n", "\r\n")
        return {"format": edit_format, "files": self.files, "chat": self.chat, "prompts": ["Fix"], "replies": [reply]}

    def pick(self, *choices):
        return self.random.choice(choices)

    def rarely(self, chance=0.06):
        return self.random.random() < chance

    def _lines(self, count):
        return [
            self.pick(*COMMON) if self.rarely(0.2) else f"{self.pick('', '    ', '    ')}total_{number} = f({number})"
            for number in self.random.sample(range(200), count)
        ]

    def _file(self):
        end = "\r\n" if self.rarely(0.1) else "\n"
        return "\ufeff" * self.rarely() + end.join(self._lines(12)) + end * (not self.rarely(0.15))

    def _prose(self):
        if self.rarely(0.15):
            shell = "Run:\n```bash\npytest\n```\n"
            return self.pick(f"See `{self.pick(*NAMES)}`.\n", "See **cart.py**!\n", shell, "```\n", "```sh\n")
        return self.pick("", "\n", "Here is the change.\n\n", f"I will edit `{self.chat[-1]}`:\n\n")

    def _name(self, path):
        if not self.rarely(0.3):
            return path
        marked = (f"**{path}**", f"`{path}`", f"# {path}", f"{path}:", f"./{path}", f"path/to/{path}")
        return self.pick(*marked, path.split("/")[-1], path[1:], "", "...", "The code", self.pick(*NAMES))

    def _change(self):
        """A path, lines of it, and new lines for them."""
        if self.rarely(0.12):
            return self.pick("new.py", "lib/new.py", "build/out.py", self.chat[0]), [], self._lines(self.pick(0, 2, 3))
        path = self.pick(*self.chat)
        start = self.random.randrange(12)
        old = self.files[path].replace("\r", "").split("\n")[start : start + self.pick(1, 2, 3, 5)]
        new = list(old)
        new[(spot := self.random.randrange(len(old))) : spot + self.pick(0, 1, 1)] = self._lines(self.pick(0, 1, 2))
        if self.rarely(0.02):
            new.append("page = '\x0c'")
        if self.rarely(0.15):
            old, new = ([line.removeprefix("    ") for line in side] for side in (old, new))
        if self.rarely():
            old = ["", *old]
        if self.rarely():
            old[-1] += " # imagined"
        if self.rarely(0.3) and len(old) > 3:
            dots = self.pick(["..."], ["    ..."], ["", "..."])
            old, new = [old[0], *dots, old[-1]], [*new[:1], *dots, *self._lines(1)]
        return path, old, new

    def _whole(self):
        path, _, new = self._change()
        return f"{self._name(path)}\n{self.fence[0]}{self.pick('', 'python')}\n{text(new)}{self.fence[1]}\n"

    def _blocks(self):
        path, old, new = self._change()
        name, (opening, closing) = self._name(path), self.fence
        if self.rarely():
            old, new = ([path, opening, *side, closing] for side in (old, new))
        head = self.pick(
            *[f"{name}\n{opening}python\n", f"{opening}python\n{name}\n"] * 4,
            f"{name}\n",
            f"{opening}{name}\n",
            f"{name}\n```sh\n",
            f"{name}\n```\n```python\n",
        )
        return f"{head}{block(text(old), text(new), self.pick(*[7] * 20, 4, 5, 9, 10))}{closing}\n"

    def _udiff(self):
        return "```diff\n" + self.pick("", "\n").join(self._file_diff() for _ in range(self.pick(1, 1, 1, 2))) + "```\n"

    def _file_diff(self):
        path, old, new = self._change()
        git = f"--- a/{path}\n+++ b/{path}\n"
        plain = f"--- {path if old else '/dev/null'}\n+++ {path}\n"
        head = self.pick(*[plain] * 12, git, git, "", f"diff --git a/{path} b/{path}\n{git}")
        lines = [f"-{line}" for line in old] + [f"+{line}" for line in new]
        if old[:1] == new[:1] != []:
            lines = [self.pick(*[" "] * 9, "") + old[0], *lines[1 : len(old)], *lines[len(old) + 1 :]]
        return head + (self.pick("@@ ... @@\n", "@@ -3,2 +3,2 @@\n") + text(lines)) * (1 + self.rarely())


def text(lines):
    return "".join(f"{line}\n" for line in lines)
