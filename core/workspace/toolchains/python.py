"""pytest, with requirements files, pyproject.toml, uv.lock, poetry.lock, setup.cfg or setup.py."""

import ast
import configparser
import posixpath
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from passgate.checks import Unverifiable
from passgate.workspace.snapshots import Snapshot
from passgate.workspace.toolchains import Needs, table

PROGRAMS = frozenset({"pytest", "python", "python3"})

_TESTS = re.compile(r"(?:^|/)(?:test_[^/]*|conftest)\.py$|_test\.py$")
_REQUIREMENTS = re.compile(
    r"(?:(?:dev|tests?)[-_])?requirements(?:[-_.](?:dev|tests?|testing))?\.(?:txt|lock)"
    r"|requirements/(?:base|dev|tests?|testing)\.txt|tests?/requirements\.txt"
)
_FOR_TESTS = ("dev", "test", "tests", "testing")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
# A name on an index: not a path, an address or an option, any of which could run code that the agent wrote.
_ON_AN_INDEX = re.compile(r"[A-Za-z0-9][\w.-]*+\s*+(?:\[[\w\s,.-]*\])?\s*+(?:[<>=!~(;][^/@\\\n]*|--hash[\w\s:=-]*)?")
_OPTION = re.compile(r"(-r|-c|--requirement|--constraint|-i|--index-url|--extra-index-url)[\s=]*(\S+)")
_INSTALL = (
    "python3 -m venv --without-pip --system-site-packages venv"
    " && venv/bin/python -m pip install --no-cache-dir --only-binary :all: -r requirements.txt -c constraints.txt"
)


def command(snapshot: Snapshot) -> str | None:
    return "python3 -m pytest -q" if any(_TESTS.search(path) for path in snapshot.paths) else None


def name(snapshot: Snapshot) -> tuple[str, ...]:
    document = _toml(snapshot, "pyproject.toml")
    project = table(document, "project") or table(document, "tool", "poetry")
    found = str(project.get("name", "")).replace("-", "_"), str(project.get("version", "0"))
    return found if all(_NAME.fullmatch(part) and len(part) < 100 for part in found) else ()


def needs(snapshot: Snapshot, command: str, chosen: Sequence[str] | None) -> Needs:
    if chosen is None:
        chosen = [path for path in snapshot.paths if _REQUIREMENTS.fullmatch(path)]
        chosen += ["pyproject.toml", "uv.lock", "poetry.lock", "setup.cfg", "setup.py"]
    wanted: list[str] = []
    pinned: list[str] = []
    local = {_canonical(own) for own in name(snapshot)[:1]}
    for path in chosen:
        match posixpath.basename(path):
            case "pyproject.toml":
                wanted += _declared(_toml(snapshot, path))
                local.update(map(_canonical, table(_toml(snapshot, path), "tool", "uv", "sources")))
            case "uv.lock" | "poetry.lock":
                pinned += _locked(snapshot.text(path), path)
            case "setup.cfg":
                wanted += _configured(snapshot.text(path))
            case "setup.py":
                wanted += _in_setup_call(snapshot.text(path))
            case other if other.endswith((".txt", ".in", ".lock")):
                _read_requirements(snapshot, path, wanted, pinned, set())
    wanted = [line for line in _safe(wanted) if _canonical(line) not in local]
    if any("--hash" in line for line in wanted):  # pip then takes nothing without one
        wanted, pinned = [line for line in wanted if "--hash" in line or line.startswith("-")], []
    lists = {"requirements.txt": "\n".join(wanted).encode(), "constraints.txt": "\n".join(_safe(pinned)).encode()}
    return Needs(
        pip=("pytest",),
        files=lists if wanted else {},
        scripts=(_INSTALL,) if wanted else (),
        at_hand=((snapshot.root / ".venv", "lent-venv"),),
    )


def _safe(lines: list[str]) -> list[str]:
    def is_safe(line: str) -> bool:
        if index := _OPTION.fullmatch(line):
            return index[1] in ("-i", "--index-url", "--extra-index-url")
        is_archive = re.match(r"[\w.-]+\.(?:whl|zip|gz|tgz|tar|bz2|xz)\b", line)
        return bool(_ON_AN_INDEX.fullmatch(line)) and not is_archive and not re.search(r"\s-(?!-hash)", line)

    return sorted({line for line in (" ".join(line.split()) for line in lines) if is_safe(line)})


def _canonical(requirement: str) -> str:
    found = _NAME.match(requirement)
    return re.sub(r"[-_.]+", "-", found[0]).lower() if found else ""


def _toml(snapshot: Snapshot, path: str) -> dict[str, Any]:
    return _parse(snapshot.text(path), path)


def _parse(text: str, path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Unverifiable(f"{path} is not TOML: {error}") from None


def _read_requirements(snapshot: Snapshot, path: str, wanted: list[str], pinned: list[str], read: set[str]) -> None:
    if path in read or len(read) > 100:
        return
    read.add(path)
    for line in snapshot.text(path).replace("\r\n", "\n").replace("\\\n", " ").splitlines():
        line = re.split(r"(?:^|\s)#", line)[0].strip()
        option = _OPTION.fullmatch(line)
        if option and option[1] in ("-r", "--requirement", "-c", "--constraint"):
            other = posixpath.normpath(posixpath.join(posixpath.dirname(path), option[2]))
            _read_requirements(
                snapshot, other, wanted if option[1] in ("-r", "--requirement") else pinned, pinned, read
            )
        else:
            wanted.append(line)


def _strings(value: Any) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list | tuple) else []


def _declared(document: dict[str, Any]) -> Iterator[str]:
    yield from _strings(table(document, "project").get("dependencies"))
    yield from _strings(table(document, "tool", "uv").get("dev-dependencies"))
    for groups in (table(document, "project", "optional-dependencies"), table(document, "dependency-groups")):
        yield from _grouped(groups, _canonical(str(table(document, "project").get("name", ""))))
    poetry = table(document, "tool", "poetry")
    tables = [table(poetry, "dependencies"), table(poetry, "dev-dependencies")]
    for listed in tables + [table(poetry, "group", group, "dependencies") for group in _FOR_TESTS]:
        for package, terms in listed.items():
            terms = {"version": terms} if isinstance(terms, str) else table(terms)
            if package != "python" and not terms.keys() & {"path", "git", "url"} and not terms.get("optional"):
                extras = f"[{','.join(names)}]" if (names := _strings(terms.get("extras"))) else ""
                marker = terms.get("markers") or (terms.get("platform") and f"sys_platform == '{terms['platform']}'")
                versions = _poetry_range(str(terms.get("version", "")))
                yield f"{package}{extras}{versions}" + (f"; {marker}" if marker else "")


def _grouped(groups: dict[str, Any], project: str) -> Iterator[str]:
    """The groups for tests, and those that they include."""
    pending = list(_FOR_TESTS)
    while pending:
        members = groups.pop(pending.pop(), None)
        for member in members if isinstance(members, list) else ():
            if not isinstance(member, str):
                pending.append(str(table(member).get("include-group")))
            elif _canonical(member) == project:
                pending += _NAME.findall(member.partition("[")[2])
            else:
                yield member


def _poetry_range(text: str) -> str:
    """Poetry's `^1.2` and `~1.2`, as pip writes them."""
    if not (found := re.fullmatch(r"([~^]?)\s*(\d{1,9}(?:\.\d{1,9})*)([\w.*]{0,20})", text[:100])):
        return text if text.startswith(("<", ">", "=", "!", "~=")) and "|" not in text else ""
    if not found[1]:
        return f"=={text}"
    parts = [int(part) for part in found[2].split(".")]
    fixed = (
        next((i for i, part in enumerate(parts) if part), len(parts) - 1) if found[1] == "^" else min(1, len(parts) - 1)
    )
    return f">={found[2]}{found[3]},<{'.'.join(map(str, [*parts[:fixed], parts[fixed] + 1]))}"


@lru_cache(maxsize=8)  # a lock file is slow to parse, and is read for every verdict
def _locked(text: str, path: str) -> list[str]:
    """As constraints, so that pip leaves out what other platforms need. A package locked twice is left free."""
    listed = _parse(text, path).get("package")
    packages = [table(package) for package in listed] if isinstance(listed, list) else []
    times = Counter(str(package.get("name")) for package in packages)
    return [
        f"{package['name']}=={package['version']}"
        for package in packages
        if package.keys() >= {"name", "version"} and times[str(package["name"])] == 1
        if not table(package, "source").keys() & {"editable", "virtual", "directory"}
    ]


def _configured(text: str) -> list[str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise Unverifiable(f"setup.cfg cannot be read: {error.message[:200]}") from None
    keys = [("options", "install_requires"), *(("options.extras_require", group) for group in _FOR_TESTS)]
    return [line for section, key in keys for line in parser.get(section, key, fallback="").splitlines()]


def _in_setup_call(text: str) -> Iterator[str]:
    """Only what is written out in the call: the file is never run."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg in ("install_requires", "tests_require", "extras_require"):
            try:
                value = ast.literal_eval(node.value)
            except (ValueError, TypeError):
                continue
            yield from _grouped(value, "") if isinstance(value, dict) else _strings(value)
