"""Whole files, and the names that replies give to files."""

import posixpath
import re
from dataclasses import dataclass
from functools import cached_property

from passgate.checks import Unverifiable
from passgate.verify.edits.draft import Draft
from passgate.verify.edits.files import Files

_SUFFIXES = """c cc cfg cjs cpp cs css csv go gradle h hpp html ini java js json jsx kt md mjs php properties py pyi rb
rs rst scss sh sql swift toml ts tsx txt vue xml yaml yml"""
_BARE_NAMES = ("Dockerfile", "Makefile", ".gitignore")
_FRAMEWORK_NAMES = ("Node.js", "Next.js", "Vue.js", "Express.js", "React.js")
_LABEL = re.compile(r"(?:\d{1,3}\. |[-*] )?(?:(?:new |updated )?file(?:name)?:|path:|(?:title|file(?:name)?)=)?", re.I)
_PATH = re.compile(r"[\w./\\@+~\[\]-]+")
_ELISION = re.compile(
    r"(?:#|//|/\*|<!--|--|\{/\*)[ (\[]*(?:\.\.\.|…|(?:the )?rest of\b|existing (?:code|imports|methods)\b)"
    r"|(?:#|//|/\*|<!--).*\b(?:unchanged|(?:remains?|stays?) the same|same as before)\b"
    r"|(?:\.\.\.|…).*\b(?:existing|rest of|unchanged)\b",
    re.I,
)


@dataclass(frozen=True)
class WholeFile:
    name: str
    text: str


class FileNameFinder:
    def __init__(self, files: Files) -> None:
        self._files = files

    def on_line(self, line: str) -> str | None:
        """The file that a line names, if the line says nothing else."""
        name = line.strip().lstrip("#/ ") if line.startswith(("#", "// ")) else line.strip()
        if len(name) > 300:
            return None
        name = _LABEL.sub("", name.replace("**", ""), count=1).strip(" :`\"'")
        if name in self._paths or name in _BARE_NAMES:
            return name
        is_path = _PATH.fullmatch(name) and name not in _FRAMEWORK_NAMES
        return name if is_path and posixpath.splitext(name)[1] in self._suffixes else None

    def in_info(self, info: str) -> str | None:
        """As in `python calc.py`, `python:calc.py` and `python title="calc.py"`."""
        return next(filter(None, map(self.on_line, info[:300].replace(":", " ").split())), None)

    @cached_property
    def _paths(self) -> frozenset[str]:
        return frozenset(self._files.paths)

    @cached_property
    def _suffixes(self) -> set[str]:
        used = {posixpath.splitext(path)[1] for path in self._paths}
        return (used | {f".{suffix}" for suffix in _SUFFIXES.split()}) - {""}


def apply_whole_file(path: str, text: str, draft: Draft) -> None:
    old = draft.read(path) or ""
    if _is_excerpt(text.splitlines(), old.splitlines()):
        raise Unverifiable(
            f"the reply shows only a part of {path}, and how the client merges it cannot be told", code="partial_code"
        )
    draft.write(path, text.removesuffix("\n") if old and not old.endswith("\n") else text)


def _is_excerpt(new: list[str], old: list[str]) -> bool:
    known = {line.strip() for line in old}
    if any(_ELISION.match(line.strip()[:200]) and line.strip() not in known for line in new):
        return True
    if not old:
        return False
    new, old = ([line for line in side if line.strip()] for side in (new, old))
    starts_inside = bool(new and old) and new[0][0].isspace() and not old[0][0].isspace()
    has_gap = "..." not in known and any(line.strip() in ("...", "…") for line in new)
    return starts_inside or has_gap or (len(old) >= 20 and 2 * len(new) < len(old))
