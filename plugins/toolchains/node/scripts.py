"""Spells out a script of package.json as the commands that it runs, so that an old failure in one hides no other."""

import fnmatch
import re
import shlex
from collections.abc import Collection

from passgate.plugins.toolchains.node import packages
from passgate.toolchains import Project, commands, table

MAX_NESTED = 5
MAX_STEPS = 50

_ENTERS = re.compile(r"cd ([\w@./-]+) && (.*)", re.DOTALL)
_RUNS_ONE = re.compile(r"(?:npm|pnpm|yarn)(?: -s| --silent)?(?: run(?:-script)?)?(?: -s| --silent)? ([\w:.-]+)")
_RUNS_MATCHING = re.compile(r"""pnpm run ["']/\^?([\w:-]+)(?:\.\*)?/["']""")
_RUNS_SEVERAL = re.compile(
    r"""(?:run-[sp]|npm-run-all)((?: (?:-\w+|--(?:parallel|serial|silent)|["']?\w[\w:.*-]*["']?))+)"""
)


def expand(project: Project, command: str, folder: str = ".", depth: int = MAX_NESTED) -> list[str]:
    if entered := _ENTERS.fullmatch(command):
        inner = expand(project, entered[2], f"{folder}/{entered[1]}", depth)
        return [f"cd {entered[1]} && {step}" for step in inner]
    if not (depth and re.match(r"npm|pnpm|yarn|run-", command)):
        return [command]
    scripts = table(packages.manifest(project, folder), "scripts")
    if several := _scripts_run_by(command, scripts):
        parts = [f"{packages.manager(project).name} run {shlex.quote(name)}" for name in several]
        return [step for part in parts for step in expand(project, part, folder, depth - 1)]
    if not ((found := _RUNS_ONE.fullmatch(command)) and found[1] in scripts):
        return [command]
    texts = [str(scripts[name]) for name in (f"pre{found[1]}", found[1], f"post{found[1]}") if name in scripts]
    parts = [part for text in texts for part in commands.split(text)]
    if len(parts) > MAX_STEPS // MAX_NESTED or any("npm_" in text for text in texts):
        return [command]
    steps = [step for part in parts for step in expand(project, part, folder, depth - 1)]
    if len(steps) == 1 or len(steps) > MAX_STEPS:  # the package manager sets a script's variables
        return [command]
    return steps if folder == "." else [f'export PATH="$PWD/node_modules/.bin:$PATH" && {step}' for step in steps]


def _scripts_run_by(command: str, scripts: Collection[str]) -> list[str]:
    """Empty unless it is plain which they are."""
    if (found := _RUNS_MATCHING.fullmatch(command)) and "/^" in command:
        names = [name for name in scripts if name.startswith(found[1])]
    elif found := _RUNS_SEVERAL.fullmatch(command):
        patterns = [word.strip("\"'") for word in found[1].split() if not word.startswith("-")]
        matching = [[name for name in fnmatch.filter(scripts, each) if _matches_depth(name, each)] for each in patterns]
        names = [name for each in matching for name in each] if all(matching) else []
    else:
        names = []
    return names if len(names) <= MAX_STEPS // MAX_NESTED else []


def _matches_depth(name: str, pattern: str) -> bool:
    """One star does not cross a colon."""
    return "**" in pattern or name.count(":") == pattern.count(":")
