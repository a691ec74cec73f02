"""Has npm, pnpm or Yarn install a project's packages, from manifests that hold none of its scripts."""

import json
import posixpath
import re
import shlex
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from passgate.checks import Unverifiable
from passgate.jobs import HOME, Layer, Runtime
from passgate.toolchains import Project, folders, table

MANAGERS_FOLDER = f"{HOME}/managers"
MAJORS = (22, 24, 20, 26, 18, 16)
"""In the order of preference, for a project that allows several."""

_LISTS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_KEPT = (*_LISTS, "name", "version", "private", "workspaces", "overrides", "resolutions", "pnpm", "bin")
_OPTIONS = ("peerDependenciesMeta", "dependenciesMeta", "bundleDependencies")
_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm", "npm-shrinkwrap.json": "npm"}
# The other keys can name a program to run, or send one of the user's variables to any address.
_NPMRC = re.compile(
    r"(?m)^\s*(?:(?:@[\w.-]+:)?registry|(?:legacy|strict)-peer-dep\w*|auto-install-peers|[\w-]*hoist[\w-]*(?:\[\])?"
    r"|node-linker|[\w-]*workspace-p\w+|dedupe-[\w-]+|install-links|force)\s*=[^$\n]*$"
)
_YARNRC = "packageExtensions|npmRegistryServer|npmScopes|compressionLevel|nmHoistingLimits|catalogs?"
_PNPM_SETTINGS = (
    r"packages|catalog\w*|overrides|packageExtensions|nodeLinker|allowBuilds|registr(?:y|ies)|resolutionMode|trust\w+"
    r"|(?:patched|\w+Built|ignoredOptional)Dependencies|minimumReleaseAge\w*|\w*(?i:hoist|peer|workspace|dedupe|lockfile)\w*"
)
# npm gives up at the first script that fails, as one does that downloads a browser.
_NPM_REBUILD = """npm rebuild || npm query ':attr(scripts, [install]), :attr(scripts, [postinstall])' |
node -p 'JSON.parse(fs.readFileSync(0)).map((each) => each.name).join("\\n")' | xargs -r -n 1 npm rebuild || true"""


@dataclass(frozen=True)
class Manager:
    name: str
    version: str

    @property
    def is_berry(self) -> bool:
        return self.name == "yarn" and not self.version.startswith("1")


def manifest(project: Project, folder: str = ".") -> dict[str, Any]:
    path = f"{folder}/package.json"
    try:
        return table(json.loads(project.text(path) or "{}"))
    except (ValueError, RecursionError) as error:
        raise Unverifiable(f"{project.from_root(path)} is not JSON: {error}", code="bad_settings") from None


def _yaml(project: Project, path: str) -> dict[str, Any]:
    try:
        return table(YAML(typ="safe").load(project.text(path)))
    except (YAMLError, RecursionError, ValueError) as error:
        raise Unverifiable(
            f"{project.from_root(path)} is not YAML: {' '.join(str(error).split())[:200]}", code="bad_settings"
        ) from None


def members(project: Project) -> list[str]:
    given = _yaml(project, "pnpm-workspace.yaml").get("packages") or manifest(project).get("workspaces")
    patterns = given if isinstance(given, list) else table(given).get("packages")
    found = (posixpath.dirname(path) for path in project.paths if path.endswith("/package.json"))
    return [folder for folder in found if isinstance(patterns, list) and folders.matches(folder, patterns)]


def manager(project: Project) -> Manager:
    if found := re.match(r"(npm|pnpm|yarn)@(\d[\w.-]*)", str(manifest(project).get("packageManager"))):
        return Manager(found[1], found[2])
    lock = next((name for name in _LOCKS if name in project.paths), "")
    head = project.text(lock)[:300] if lock else ""
    if lock == "yarn.lock":
        pinned = re.search(r"yarn-(\d[\w.]*?)\.c?js", project.text(".yarnrc.yml"))
        return Manager("yarn", pinned[1] if pinned else "4" if "__metadata" in head else "1")
    if lock == "pnpm-lock.yaml" or "pnpm-workspace.yaml" in project.paths:
        form = re.search(r"lockfileVersion: '?(\d)", head)
        return Manager("pnpm", {"5": "7", "6": "8"}.get(form[1] if form else "", "10"))
    return Manager("npm", "")


def runtime(project: Project) -> Runtime:
    top = manifest(project)
    pinned = project.nearest(".nvmrc") or project.nearest(".node-version") or project.asks_for("node|nodejs")
    wanted = str(table(top, "engines").get("node") or table(top, "devEngines", "runtime").get("version") or "")
    usual = f"{next((major for major in MAJORS if _allows(wanted, major)), MAJORS[0])}.*"
    found = re.match(r"\s*v?((\d+)[\d.]*\d|\d+)", str(pinned or table(top, "volta").get("node", "")))
    asked = (f"{found[1]}.*", f"{found[1].partition('.')[0]}.*") if found else ()
    return Runtime(package="nodejs", versions=tuple(dict.fromkeys((*asked, usual))), program="node")


def _allows(wanted: str, major: int) -> bool:
    """Whether a range of npm's takes the last release of this major version."""

    def holds(sign: str, number: str) -> bool:
        return (
            major >= int(number)
            if ">" in sign
            else major < int(number) + (sign == "<=")
            if "<" in sign
            else major == int(number)
        )

    choices = re.sub(r"(\S+) - ", r">=\1 <=", wanted).split("||")
    return any(
        all(holds(*term) for term in re.findall(r"([<>]=?|)\s*[v^~=]*(\d+)[\w.*-]*", choice)) for choice in choices
    )


def layers(project: Project) -> list[Layer]:
    using, places = manager(project), [".", *members(project)]
    lists: dict[str, str | bytes] = {}
    for folder in places:  # it grows by the packages that these name by path
        whole = manifest(project, folder)
        lists[f"{folder}/package.json"] = json.dumps(
            {key: whole[key] for key in (*_KEPT, *_OPTIONS) if key in whole}, sort_keys=True
        )
        specs = (str(spec) for key in _LISTS for spec in table(whole, key).values())
        for found in filter(None, (re.fullmatch(r"(?:file|link|portal):(.+)", spec) for spec in specs)):
            path = posixpath.normpath(f"{folder}/{found[1]}")
            lists |= {path: data} if path.endswith((".tgz", ".tar.gz")) and (data := project.read(path)) else {}
            places += [path] if path not in places and project.read(f"{path}/package.json") else []
    chosen = project.dependencies is None or not {"package.json", *_LOCKS}.isdisjoint(project.dependencies)
    if (
        not (chosen and any(table(manifest(project, folder), key) for folder in places for key in _LISTS))
        and len(places) == 1
    ):
        return _manager_layer(using)
    named = [name for name, its in _LOCKS.items() if its == using.name]
    named += [path for path in project.paths if re.fullmatch(r"(?:\.yarn/)?patches/.*\.patch", path)]
    lists |= {name: data for name in named if (data := project.read(name)) is not None}
    lists[".npmrc"] = "\n".join(line.strip() for line in _NPMRC.findall(project.text(".npmrc")))
    if using.is_berry:
        lists[".yarnrc.yml"] = _settings(project, ".yarnrc.yml", _YARNRC)
    if using.name == "pnpm" and "pnpm-workspace.yaml" in project.paths:
        lists["pnpm-workspace.yaml"] = _settings(project, "pnpm-workspace.yaml", _PNPM_SETTINGS)
    install, rebuild = _commands(using, has_lock=any(name in lists for name in _LOCKS))
    # A dependency from git is built by its own scripts, whatever the options say.
    guard = 'mkdir /tmp/bin; ln -s /bin/false /tmp/bin/git; PATH="/tmp/bin:$PATH"\n' if project.baseline else ""
    fetch = project.layer(f"{guard}{install}\nrm -rf {HOME}/.npm {HOME}/.cache", lists)
    return [*_manager_layer(using), fetch, Layer(rebuild, fetch.files, online=False)]


def _settings(project: Project, path: str, keys: str) -> str:
    given = _yaml(project, path).items()
    return json.dumps(
        {key: value for key, value in given if re.fullmatch(keys, str(key)) and "${" not in str(value)}, default=str
    )


def _manager_layer(using: Manager) -> list[Layer]:
    if using.name == "npm":
        return []
    package = shlex.quote(f"{'@yarnpkg/cli-dist' if using.is_berry else using.name}@{using.version}")
    return [
        Layer(f"npm install --global --prefix {MANAGERS_FOLDER} --no-audit --no-fund {package}\nrm -rf {HOME}/.npm")
    ]


def _commands(using: Manager, *, has_lock: bool) -> tuple[str, str]:
    """The first fetches, and the second runs the packages' own install scripts. A stale lock is brought up to date."""
    if using.name == "pnpm":
        return (
            "pnpm install --no-frozen-lockfile --ignore-scripts --ignore-pnpmfile",
            "pnpm rebuild --recursive || true",
        )
    if using.is_berry:
        return (
            "yarn install --no-immutable --mode=skip-build",
            "YARN_ENABLE_NETWORK=0 yarn install --no-immutable || true",
        )
    if using.name == "yarn":
        return "yarn install --ignore-scripts --ignore-engines --non-interactive --pure-lockfile", _NPM_REBUILD
    options = "--ignore-scripts --no-audit --no-fund"
    install = f"npm install --no-save {options} || npm install --no-save --legacy-peer-deps {options}"
    return f"npm ci {options} || {install}" if has_lock else install, _NPM_REBUILD
