"""Whether a shell command writes to the project: True or False where that is plain, else None."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

_QUOTED = r"""\\.?|'[^']*+'?|"(?:[^"\\]++|\\.)*+"?"""
_TOKEN = re.compile(
    r"\\\n|#[^\n]*+|\(\([^()]*+\)\)|\[\[ [^\[\]\n]*+\]\]"
    r"|(?P<redirect>&>>?|\d?>[>&|]?|<<[<-]?|\d?<&?)|(?P<end>[\n;|&()])"
    rf"""|(?P<word>(?:[^\s;&|()<>'"\\]++|{_QUOTED})++)""",
    re.DOTALL,
)
_PIECE = re.compile(_QUOTED, re.DOTALL)
_ASSIGNMENT = re.compile(r"\w+=")
_LEADING = re.compile(r"sudo|env|time|timeout|nohup|xargs|if|then|else|elif|do|while|[!{]|-.*|\d+[smh]?|\{\}")
_READERS = re.compile(
    r"cat|cd|ls|ll|dir|pwd|echo|printf|head|tail|nl|wc|[ef]?grep|rg|ag|tree|stat|file|which|type|diff|cmp|cut|tr|jq|od"
    r"|du|df|ps|date|uname|whoami|printenv|basename|dirname|realpath|readlink|less|more|column|sleep|true|false|test"
    r"|export|set|exit|for|done|fi|[\[}:]|(?:md5|sha\d+)sum|Get-\w+|Select-\w+"
)
_GIT_READS = re.compile(
    r"status|diff|log|show|blame|grep|ls-files|ls-tree|rev-parse|branch|remote|describe|add|commit|push|fetch|tag"
)
_RUNS_TESTS = re.compile(r"(?:(?:uv|poetry) run )?(?:pytest|python[\d.]* -m (?:pytest|unittest)|node --test)(?: |$)")
_REWRITES_TESTS = re.compile(r"--[\w-]*?(?:update|regen|record|snapshot|accept)")
_IN_PLACE = re.compile(r"-[Enrszpla0-9]*i|--in-place")
_SED_PRINTS = re.compile(r"[\d,$p; ]+")
_FIND_ACTS = re.compile(r"-(?:delete|exec|ok|fprint|fls)")
_SCRIPT_WRITES = re.compile(
    r"""\.write_(?:text|bytes)\(|writeFile(?:Sync)?\(|\bopen\([^()\n]{1,200}, ?['"][wa]b?['"]"""
)
# Scratch files, logs, and the plans and memories that agents keep for themselves.
_ASIDE = re.compile(
    r"^[~$]|^/(?:var/)?tmp(?:/[^/]*)?$|\.(?:log|out|tmp|bak|pyc)$"
    r"|(?:^|/)\.(?:claude/(?:plans|projects)|qwen/(?:plans|projects|tmp)|opencode/plans|codex/memories)/"
)
_DEEPEST = 3


@dataclass
class Simple:
    """One command of a list or a pipeline."""

    words: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    heredoc: str = ""


def any_of(answers: Iterable[bool | None]) -> bool | None:
    found = set(answers)
    return True if True in found else None if None in found else False


def writes_to(path: str) -> bool | None:
    return False if path.startswith("/dev/") else None if _ASIDE.search(path) else True


def writes(script: str, depth: int = 0) -> bool | None:
    answers: list[bool | None] = []
    elsewhere = False
    for command in simple_commands(script):
        if command.words[:1] == ["cd"]:
            elsewhere = command.words[-1].rstrip("/") in ("/tmp", "/var/tmp", "$")
        answer = any_of([_program_writes(command, depth), *map(writes_to, command.outputs)])
        answers.append(None if answer and elsewhere else answer)
        if any("$(" in word or "`" in word for word in command.words):
            answers.append(None)
    return any_of(answers)


def simple_commands(script: str) -> Iterator[Simple]:
    line = [Simple()]
    heredocs: list[tuple[Simple, str]] = []
    position, redirect = 0, ""
    while token := _TOKEN.search(script, position):
        position = token.end()
        if token["word"]:
            word = _PIECE.sub(_unquoted, token["word"])
            if not redirect:
                line[-1].words.append(word)
            elif redirect in ("<<", "<<-"):
                heredocs.append((line[-1], word))
            elif ">" in redirect and not redirect.endswith("&"):
                line[-1].outputs.append(word)
        elif token["end"]:
            line.append(Simple())
        redirect = token["redirect"] or ""
        if token["end"] == "\n":
            for command, delimiter in heredocs:
                command.heredoc, position = _heredoc(script, position, delimiter)
            heredocs.clear()
    return (command for command in line if command.words or command.outputs)


def _unquoted(piece: re.Match[str]) -> str:
    mark, rest = piece[0][0], piece[0][1:]
    if mark == "\\":
        return rest
    return rest.removesuffix(mark) if mark == "'" else re.sub(r'\\(["\\$`])', r"\1", rest.removesuffix(mark))


def _heredoc(script: str, start: int, delimiter: str) -> tuple[str, int]:
    position = start
    while (end := script.find("\n", position)) >= 0:
        if script[position:end].strip() == delimiter:
            return script[start:position], end + 1
        position = end + 1
    return script[start:], len(script)


def _program_writes(command: Simple, depth: int) -> bool | None:
    words = command.words
    start = next((i for i, word in enumerate(words) if not (_LEADING.fullmatch(word) or _ASSIGNMENT.match(word))), None)
    if start is None:
        return False
    program, arguments = words[start].rpartition("/")[2], words[start + 1 :]
    if _READERS.fullmatch(program):
        return False
    if _RUNS_TESTS.match(" ".join([program, *arguments[:4]])):  # a report that it leaves is no edit
        return None if any(map(_REWRITES_TESTS.match, arguments)) else False
    if program in ("bash", "sh", "zsh"):
        inline = len(arguments) > 1 and arguments[0] in ("-c", "-lc")
        script = arguments[1] if inline else command.heredoc
        return writes(script, depth + 1) if script and depth < _DEEPEST else None
    if program.startswith(("python", "node")):
        script = " ".join([*arguments, command.heredoc])
        return True if _SCRIPT_WRITES.search(script) and "tmp" not in script and "tempfile" not in script else None
    if program in ("git", "patch", "apply_patch", "applypatch"):
        return _patches(program, arguments)
    return _utility_writes(program, arguments)


def _patches(program: str, arguments: Sequence[str]) -> bool | None:
    if {"--check", "--dry-run", "--stat", "--help", "--version"}.intersection(arguments):
        return None if {"stash", "pull", "merge", "rebase"}.intersection(arguments) else False
    if program != "git":
        return True
    rest = arguments[2:] if arguments[:1] == ["-C"] else arguments
    verb = next((word for word in rest if not word.startswith("-")), "")
    return True if verb in ("apply", "mv", "rm") else False if _GIT_READS.fullmatch(verb) else None


def _utility_writes(program: str, arguments: Sequence[str]) -> bool | None:
    operands = [word for word in arguments if word and not word.startswith("-")]
    if program in ("sed", "gsed", "perl") and any(map(_IN_PLACE.match, arguments)):
        return writes_to(operands[-1]) if operands else None
    if program == "sed":
        return False if operands and _SED_PRINTS.fullmatch(operands[0]) else None
    if program in ("find", "sort"):
        return None if any(_FIND_ACTS.match(word) or (program, word) == ("sort", "-o") for word in arguments) else False
    if program == "tee":
        return any_of(map(writes_to, operands))
    if program in ("cp", "mv", "touch") and operands:
        return writes_to(operands[-1])
    if program == "rm":  # a folder is as often a build's output as source
        return any_of(writes_to(path) if "." in path.rpartition("/")[2][1:] else None for path in operands)
    return None
