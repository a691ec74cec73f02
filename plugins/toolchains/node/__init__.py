"""Node: npm, pnpm and Yarn, with their workspaces; Jest, Vitest, Mocha, Jasmine, AVA, tape and `node --test`."""

import contextlib
import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files

from passgate.checks import Unverifiable
from passgate.jobs import TOOLS_FOLDER, WORK_FOLDER, UserConfig
from passgate.plugins.toolchains.node import packages, scripts, tap
from passgate.reasons import Failure
from passgate.toolchains import (
    HELPERS_FOLDER,
    Installed,
    Output,
    Plan,
    Project,
    Report,
    Toolchain,
    TracePatterns,
    folders,
    host,
    table,
)

_BOX = f"{HELPERS_FOLDER}/node"
_TEST_NAME = re.compile(
    r"(?:^|/)(?:tests?\.[cm]?[jt]s|test-[^/]*\.[cm]?js)$|[._-](?:test|spec)(?:-d)?\.[cm]?[jt]sx?$|Spec\.[cm]?js$"
    r"|(?:^|/)__(?:tests|snapshots|mocks)__/"
)
_FOR_NODE_TEST = re.compile(r"[.-]test\.[cm]?js$|^test/.*\.[cm]?js$")
_RUNNER_CONFIG = re.compile(
    r"(?:^|/)(?:\.npmrc|\.mocharc\.[^/]*|(?:jest|vitest|ava)\.(?:config|setup|workspace)\.[^/]*|setupTests\.[^/]*)$"
    r"|^__mocks__/"
)
_NO_PACKAGE = re.compile(
    r"(?:Cannot find (?:module(?! '[^']*' imported from)|package)|Failed to (?:load url|resolve import))"
    r" ['\"]?([@\w][\w./-]*)"
)
_NO_SCRIPT = re.compile(r"(?:Cannot find module|Failed to (?:load url|resolve import)) ['\"]?[./]*+([\w./-]+)")
_DOES_NOT_COMPILE = re.compile(r"\bSyntaxError\b|\berror TS\d+|Transform failed|Parse(?: f|F)ailure")
# A script may set NODE_OPTIONS itself. With two reporters, Node wants a destination for each.
_NODE_SHIM = """#!/bin/sh
case "$NODE_OPTIONS" in *hook.cjs*) ;; *) export NODE_OPTIONS="$NODE_OPTIONS $PASSGATE_NODE_OPTIONS" ;; esac
case "$NODE_OPTIONS; $* " in
*";"*" --test-reporter-destination"*) ;;
*node-test.mjs*";"*" --test-reporter"*) set -- --test-reporter-destination=stdout "$@" ;;
esac
node=$(PATH=$PASSGATE_PATH command -v node) || { echo "node: command not found" >&2; exit 127; }
exec "$node" "$@"
"""


class Node(Toolchain):
    programs = frozenset({"node", "npm", "npx", "pnpm", "yarn", "jest", "vitest", "mocha", "ava", "jasmine", "tsc"})
    suffixes = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".vue", ".svelte")
    ignored = ("node_modules", ".nyc_output/")
    trace_patterns = TracePatterns(no_resource=[r"spawn(?:Sync)? \S+ ENOENT"], noise_line=["at ", "name: "])

    def find(self, repository: Project) -> Iterable[str]:
        found: list[str] = []
        taken: set[str] = set()
        for folder in folders.containing(repository.paths, "package.json"):
            if folder not in taken:
                found.append(folder)
                project = replace(repository, folder=folder)
                with contextlib.suppress(Unverifiable):  # its plan says so
                    taken |= set(map(project.from_root, packages.members(project)))
        return found or [""] * any(map(_FOR_NODE_TEST.search, repository.paths))

    def plan(self, project: Project) -> Plan:
        using, runtime, places = packages.manager(project), packages.runtime(project), [".", *packages.members(project)]
        options = f"--require {_BOX}/hook.cjs"
        uses_node_test = any(
            "node:test" in project.text(path)
            for path in project.paths
            if re.search("test|spec", path) and path.endswith(self.suffixes)
        )
        if uses_node_test:
            options += f" --test-reporter={_BOX}/node-test.mjs --test-reporter-destination=stdout"
        mounted = {
            folder: posixpath.normpath(f"{TOOLS_FOLDER}/mounted/{project.from_root(folder)}/node_modules")
            for folder in places
        }
        runtime_folders = host.prefix(host.command_output("node", "-p", "process.execPath") or "node")
        mounts = {project.root / project.from_root(folder) / "node_modules": place for folder, place in mounted.items()}
        linking = " && ".join(
            f"node {_BOX}/link-modules.cjs {shlex.quote(place)} {shlex.quote(folder)}/node_modules"
            for folder, place in mounted.items()
        )
        return Plan(
            tests=list(_tests(project, using.name)),
            runtimes=[runtime],
            layers=packages.layers(project),
            setup=[*_lifecycle(project, using.name), *self._build(project, using.name)],
            variables={
                "npm_config_nodedir": runtime.folder,
                "npm_config_update_notifier": "false",
                "pnpm_config_verify_deps_before_run": "false",
                "HUSKY": "0",
                **({"YARN_NODE_LINKER": "node-modules", "YARN_ENABLE_GLOBAL_CACHE": "true"} if using.is_berry else {}),
                "YARN_IGNORE_PATH": "1",
            },
            test_variables={
                "NODE_OPTIONS": options,
                "PASSGATE_NODE_OPTIONS": options,
                "npm_config_offline": "true",
                "YARN_ENABLE_NETWORK": "0",
                "TURBO_ENV_MODE": "loose",
            },
            path=[posixpath.join(WORK_FOLDER, project.folder, "node_modules/.bin"), f"{packages.MANAGERS_FOLDER}/bin"],
            helpers=_helpers() | {"bin/node": _NODE_SHIM},
            selection="narrows" if uses_node_test or _can_select(project, places) else None,
            installed=Installed(
                mounts=mounts | {folder: f"{runtime.folder}/{folder.name}" for folder in runtime_folders},
                setup=[linking, *self._build(project, using.name)],
            ),
        )

    def _build(self, project: Project, manager: str) -> list[str]:
        """Only if tests seem to load what a build makes: a package whose entry point is not among its files."""
        places = [".", *packages.members(project)]
        manifests = {folder: packages.manifest(project, folder) for folder in places}
        unbuilt = {folder: made for folder, each in manifests.items() if (made := _unbuilt(project, folder, each))}
        tests = (
            path
            for path in project.paths
            if path.endswith(self.suffixes) and (self.is_test(path) or re.search(r"(?:^|/)tests?/", path))
        )
        loaded = {
            name
            for path in tests
            if unbuilt
            for name in re.findall(r"""(?:from|require\(|import\(?)\s*['"]([^'"\n]+)""", project.text(path))
        }
        loaded |= {name for each in manifests.values() if len(places) > 1 for name in table(each, "dependencies")}
        outputs = "|".join(re.escape(name) for made in unbuilt.values() for name in made)
        names = {str(manifests[folder].get("name")) for folder in unbuilt}
        if not any(
            name in names or re.fullmatch(rf"(?:\.\./)*\.\./?|(?:\.\.?/)+(?:{outputs})(?:/.*)?", name)
            for name in loaded
        ):
            return []
        own = table(manifests["."], "scripts")
        if any(
            re.search(r"\b(?:build|tsc\b(?! --noEmit))", str(own.get(name))) for name in ("prepare", "pretest", "test")
        ):
            return []
        if "build" in own:
            return [f"{manager} run build"]
        return [
            f"cd {shlex.quote(folder)} && {manager} run build"
            for folder in unbuilt
            if "build" in table(manifests[folder], "scripts")
        ]

    def steps(self, project: Project, command: str) -> Sequence[str]:
        return scripts.expand(project, command)

    def user_config(self) -> UserConfig:
        given = host.files(".npmrc", ".yarnrc.yml")
        for name, data in given.items():  # the other settings may name folders of this machine
            kept = re.findall(rb"(?m)^(?://|(?:@[\w.-]+:)?registry|_auth|always-auth|strict-ssl|\w*-?proxy).*$", data)
            given[name] = b"\n".join(kept) if name == ".npmrc" else data
        variables = host.variables(r"(?i)npm_config_(?:registry|\w*proxy|strict_ssl)|YARN_(?:REGISTRY|NPM_\w+)")
        saved = re.search(rb"(?m)^registry\s*=\s*(\S+)", given.get(".npmrc", b""))
        if (
            mirror := variables.get("npm_config_registry")
            or variables.get("NPM_CONFIG_REGISTRY")
            or (saved and saved[1].decode())
        ):
            variables.setdefault("YARN_NPM_REGISTRY_SERVER", mirror)  # Yarn 2 and later read no .npmrc
        return UserConfig(variables=variables | host.variables_named_in(given), files=given)

    def read(self, output: Output) -> Report:
        """`node --test` may print TAP beside the report that it writes."""
        return Report() if output.reports else tap.read(output.text)

    def is_test(self, path: str) -> bool:
        return bool(_TEST_NAME.search(path))

    def settings(self, path: str, data: bytes) -> object:
        name = posixpath.basename(path)
        if name == "package.json":
            package = table(json.loads(data))
            tests = {key: script for key, script in table(package, "scripts").items() if "test" in key}
            return tests | {key: package[key] for key in ("jest", "mocha", "ava") if key in package}
        is_runner_config = _RUNNER_CONFIG.search(path) or (
            name.startswith("vite.config.") and re.search(rb"\btest\b", data)
        )
        return data if is_runner_config else None

    def declared_packages(self, project: Project) -> Iterable[str]:
        return _dependencies(project)

    def own_packages(self, project: Project) -> Iterable[str]:
        places = ("file:", "link:", "portal:", "workspace:", ".")
        return [name for name, source in _dependencies(project).items() if str(source).startswith(places)]

    def missing_package(self, trace: str, repository: Project) -> str | None:
        for name in _NO_PACKAGE.findall(trace):
            own = tuple(
                f"{folder}{name.partition('/')[0]}{end}" for folder in ("", "src/") for end in ("/", ".js", ".ts")
            )
            if not (
                name.startswith("@/")
                or name in repository.paths
                or any(path.startswith(own) for path in repository.paths)
            ):
                return str(name)
        return None

    def is_own_fault(self, trace: str, repository: Project) -> bool | None:
        if found := _NO_SCRIPT.search(trace):  # what git ignores is there for the person
            path = repository.root / found[1][:200]
            is_on_disk = any(path.with_name(path.name + end).exists() for end in ("", ".js", ".json", ".node"))
            return "node_modules" not in found[1] and ".." not in found[1] and not is_on_disk
        return True if re.search(r"The requested module '\.[^']*' does not provide an export", trace) else None

    def failure(self, trace: str) -> Failure | None:
        return "compile" if _DOES_NOT_COMPILE.search(trace) else None


def _dependencies(project: Project) -> dict[str, object]:
    manifest = packages.manifest(project)
    kinds = ("dependencies", "devDependencies", "overrides", "resolutions")
    return {name: source for kind in kinds for name, source in table(manifest, kind).items()}


def _can_select(project: Project, folders: Sequence[str]) -> bool:
    manifests = (packages.manifest(project, folder) for folder in folders)
    listed = {name for each in manifests for kind in ("dependencies", "devDependencies") for name in table(each, kind)}
    return not listed.isdisjoint({"jest", "mocha", "react-scripts", "vitest"})


def _has_tests(manifest: dict[str, object]) -> bool:
    script = str(table(manifest, "scripts").get("test", ""))
    return bool(script) and not re.fullmatch(r"(?:echo\b[^&;]*)?(?:\s*(?:&&|;)?\s*(?:exit \d|true))?", script)


def _tests(project: Project, manager: str) -> Iterator[str]:
    if _has_tests(packages.manifest(project)):
        yield f"{manager} test"
    elif tested := [folder for folder in packages.members(project) if _has_tests(packages.manifest(project, folder))]:
        yield from (f"cd {shlex.quote(folder)} && {manager} test" for folder in tested)
    elif any("node:test" in project.text(path) for path in project.paths if _FOR_NODE_TEST.search(path)):
        yield "node --test"


def _lifecycle(project: Project, manager: str) -> Iterator[str]:
    """What installing the project would have run."""
    own = table(packages.manifest(project), "scripts")
    if "binding.gyp" in project.paths and "install" not in own:
        yield "npm exec -c 'node-gyp rebuild'"
    for name in ("install", "postinstall", "prepare"):
        if name in own and not re.match(r"(?:npx )?(?:husky|simple-git-hooks|lefthook)\b[^&;]*$", str(own[name])):
            yield f"{manager} run {name}"


def _unbuilt(project: Project, folder: str, manifest: dict[str, object]) -> set[str]:
    """The top folders of a package's entry points that are not in the repository."""
    entries = json.dumps([manifest.get(key) for key in ("main", "module", "exports", "bin")])
    tops = set(re.findall(r'"(?:\./)?([\w-]+)/[^"]*\.[cm]?js"', entries))
    prefix = "" if folder == "." else f"{folder}/"
    return {top for top in tops if not any(path.startswith(f"{prefix}{top}/") for path in project.paths)}


@cache
def _helpers() -> dict[str, str]:
    return {f"node/{file.name}": file.read_text("utf-8") for file in (files(__name__) / "box").iterdir()}
