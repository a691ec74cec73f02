"""Makes the image's dependencies, and a report, the default of whatever test command is run."""

import linecache
import os
import shlex
import shutil
import sys
from pathlib import Path

from passgate.workspace.box import witness

_NOT_PACKAGES = ("node_modules", "venv", "lent-venv", "m2", "poms", "reporters")
# One file that does not load must not hide how the others stand.
_PYTEST_OPTIONS = "--tb=short --continue-on-collection-errors"
_TO_STDOUT = "--test-reporter=spec --test-reporter-destination=stdout"


def variables(installed: Path, scratch: Path, report: Path, notes: Path, distribution: list[str]) -> dict[str, str]:
    """The command's environment. The working directory is the repository's root."""
    root, programs, modules = Path.cwd(), scratch / "bin", scratch / "python"
    programs.mkdir()
    search = [str(installed / "venv/bin"), str(root / "node_modules/.bin"), os.environ.get("PATH", os.defpath)]
    _add_shims(programs, ":".join(search), installed, report)
    _add_python_modules(modules, distribution)
    for folder, inner, _ in os.walk(installed):
        inner[:] = [name for name in inner if name not in _NOT_PACKAGES]
        _mirror(Path(folder, "node_modules"), root / Path(folder).relative_to(installed) / "node_modules")

    # As an editable install would have it, unless that would hide a part of the standard library.
    inside = {path.stem for path in root.glob("src/*")}
    sources = [root / "src"] if inside and inside.isdisjoint({"__init__", *sys.stdlib_module_names}) else []
    lent = installed.glob(f"lent-venv/lib/python3.{sys.version_info.minor}/site-packages")
    python_path = [*sources, root, modules, *lent, *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        **os.environ,
        "CI": "true",
        "NO_COLOR": "1",
        "PYTHONDONTWRITEBYTECODE": "",
        "PATH": ":".join([str(programs), *search]),
        "PASSGATE_REPORT": str(report),
        "PASSGATE_WITNESS": str(notes),
        "PYTHONPATH": ":".join(map(str, python_path)),
        "PYTEST_ADDOPTS": f"{os.environ.get('PYTEST_ADDOPTS', '')} --junitxml={report} {_PYTEST_OPTIONS}",
        "NODE_PATH": str(installed / "reporters/node_modules"),
        "JEST_JUNIT_OUTPUT_FILE": str(report),
        "JEST_JUNIT_REPORT_TEST_SUITE_ERRORS": "true",
        "npm_config_offline": "true",
        "npm_config_update_notifier": "false",
    }


def _add_shims(programs: Path, search: str, installed: Path, report: Path) -> None:
    scripts = {"python": 'exec python3 "$@"', "pytest": 'exec python3 -m pytest "$@"'}
    if node := shutil.which("node", path=search):
        to_report = f"--test-reporter=junit --test-reporter-destination={report}"
        scripts["node"] = (
            f'case " $* " in *" --test-reporter"*) ;; *" --test "*) set -- {_TO_STDOUT} {to_report} "$@";; esac\n'
            f'exec {shlex.quote(node)} "$@"'
        )
    if maven := shutil.which("mvn", path=search):
        repository = f"-Dmaven.repo.local={installed / 'm2'}" if (installed / "m2").is_dir() else ""
        scripts["mvn"] = f'exec {shlex.quote(maven)} --offline --batch-mode {repository} "$@"'
    for name, script in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)


def _add_python_modules(folder: Path, distribution: list[str]) -> None:
    """The witness is found by its entry point, so that a command with its own PYTHONPATH runs without it."""
    for name, version in [("passgate_witness", "0"), *([distribution] if distribution else [])]:
        (info := folder / f"{name}-{version}.dist-info").mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (folder / "passgate_witness-0.dist-info/entry_points.txt").write_text("[pytest11]\npassgate = passgate_witness\n")
    (folder / "passgate_witness.py").write_text("".join(linecache.getlines(witness.note.__code__.co_filename)))


def _mirror(installed: Path, here: Path) -> None:
    """A writable node_modules of links. The links between a monorepo's packages lead to the copies here."""
    if not installed.is_dir() or not here.parent.is_dir() or here.is_symlink():
        return
    here.mkdir(exist_ok=True)
    for package in installed.iterdir():
        link = here / package.name
        if package.name.startswith("@"):
            _mirror(package, link)
        elif not os.path.lexists(link) and package.name not in (".cache", ".vite", ".vite-temp"):
            link.symlink_to(package.readlink() if package.is_symlink() else package)
