"""Runs in an image that is being built, and fills Maven's repository without starting any phase of the project's build.

It asks Maven for the effective poms, and then has it resolve a project of our own that lists the same artifacts.
So while there is a network, a plugin does no more than print its help, and never sees a pom's settings for it.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, parse, tostring

MAVEN = ("mvn", "--batch-mode", "--no-transfer-progress", "-Dmaven.artifact.threads=16")
REPOSITORY = Path.home() / ".m2/repository"
WORK = Path("/tmp/fetch")
_APACHE = "org.apache.maven.plugins"
_RESOLVE = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:resolve"
_EFFECTIVE = "org.apache.maven.plugins:maven-help-plugin:3.5.1:effective-pom"
# These act only after the tests.
_LATER_PHASES = re.compile("package|integration|verify|install|deploy|site|clean|none")
_LATER_PLUGINS = re.compile("maven-(?:site|deploy|install|release|gpg|javadoc|assembly|shade|clean)-plugin")
_PROVIDERS = ("surefire-junit-platform", "surefire-junit4", "surefire-junit47", "surefire-junit3", "surefire-testng")

Coordinates = tuple[str, str, str]


def maven(*arguments: str) -> tuple[int, str]:
    done = subprocess.run([*MAVEN, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout[-20_000:], flush=True)
    return done.returncode, done.stdout


def effective_projects() -> list[Element]:
    if maven("--quiet", _EFFECTIVE, "-Doutput=/tmp/effective.xml")[0]:
        return []
    top = parse("/tmp/effective.xml").getroot()
    for element in top.iter():
        element.tag = element.tag.rpartition("}")[2]
    return top.findall("project") if top.tag == "projects" else [top]


def with_every_marker() -> list[Element]:
    """A profile can be switched on by a file, and the repository's files are not here. So all such are element."""
    poms = list(Path().rglob("pom.xml"))
    texts = (path.read_text(errors="replace") for path in (*poms, *REPOSITORY.rglob("*.pom")))
    names = {name for each in texts for name in re.findall(r"<exists>(?:\$\{[\w.]*basedir\}/)?(\w[\w./-]*)<", each)}
    shutil.copytree(".", "/tmp/marked")
    here = Path.cwd()
    os.chdir("/tmp/marked")
    for marker in (pom.parent / name for pom in poms for name in names if ".." not in name):
        with contextlib.suppress(OSError):
            marker.mkdir(parents=True)
    projects = effective_projects() if names else []
    os.chdir(here)
    return projects


def coordinates(element: Element, group: str = "") -> Coordinates:
    return element.findtext("groupId", group), element.findtext("artifactId", ""), element.findtext("version", "")


def text_element(tag: str, value: str) -> Element:
    element = Element(tag)
    element.text = value
    return element


def dependency(group: str, artifact: str, version: str, kind: str = "jar") -> Element:
    return parent_element(
        "dependency", *map(text_element, ("groupId", "artifactId", "version", "type"), (group, artifact, version, kind))
    )


def parent_element(tag: str, *children: Element) -> Element:
    element = Element(tag)
    element.extend(children)
    return element


def plugins(project: Element) -> Iterator[Element]:
    """Those that may act before the tests end."""
    for plugin in project.iterfind("build/plugins/plugin"):
        _, artifact, version = coordinates(plugin)
        phases = [run.findtext("phase", "") for run in plugin.iterfind("executions/execution")]
        if version and not (_LATER_PLUGINS.fullmatch(artifact) or all(map(_LATER_PHASES.search, phases))):
            yield plugin


def help_goal_build(plugin: Element, own: Collection[tuple[str, str]]) -> Element:
    """Maven resolves a plugin by rules of its own, and only once one of its goals is to run."""
    run = parent_element(
        "execution", parent_element("goals", text_element("goal", "help")), text_element("phase", "validate")
    )
    added = (each for each in plugin.iterfind("dependencies/dependency") if coordinates(each)[:2] not in own)
    name = dependency(*coordinates(plugin, _APACHE))[:3]
    element = parent_element("plugin", *name, parent_element("executions", run), parent_element("dependencies", *added))
    return parent_element("build", parent_element("plugins", element))


def named_by_plugins(project: Element) -> Iterator[list[Element]]:
    """Each plugin, for one that has no help, and what it would fetch as it runs."""
    nothing_else = parent_element(
        "exclusions", parent_element("exclusion", text_element("groupId", "*"), text_element("artifactId", "*"))
    )
    for plugin in project.iterfind("build/plugins/plugin[version]"):  # Maven opens even one that it will not run
        yield [parent_element("dependency", *dependency(*coordinates(plugin, _APACHE)), nothing_else)]
    for plugin in plugins(project):
        group, artifact, version = coordinates(plugin, _APACHE)
        yield [dependency(group, artifact, version), *plugin.iterfind("dependencies/dependency")]
        if artifact == "maven-surefire-plugin":
            yield from ([dependency("org.apache.maven.surefire", name, version)] for name in _PROVIDERS)
        managed = {coordinates(each)[:2]: coordinates(each)[2] for each in project.iter("dependency")}
        for named in (each for settings in plugin.iter("configuration") for each in settings.iter()):
            group, artifact, version = coordinates(named)
            if group and (version := version or managed.get((group, artifact), "")):
                yield [dependency(group, artifact, version, "signature" if named.tag == "signature" else "jar")]


def junit_lists() -> Iterator[list[Element]]:
    """Surefire adds a launcher and an engine of the versions that the tests use."""
    for found in REPOSITORY.glob("org/junit/platform/junit-platform-commons/*/*.jar"):
        yield [dependency("org.junit.platform", "junit-platform-launcher", found.parent.name)]
    for found in REPOSITORY.glob("org/junit/jupiter/junit-jupiter-api/*/*.jar"):
        yield [dependency("org.junit.jupiter", "junit-jupiter-engine", found.parent.name)]
        yield [dependency("org.junit.vintage", "junit-vintage-engine", found.parent.name)]


def write_pom(folder: Path, name: Coordinates, parts: list[Element]) -> None:
    project = parent_element(
        "project",
        text_element("modelVersion", "4.0.0"),
        *dependency(*name)[:3],
        text_element("packaging", "pom"),
        *parts,
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pom.xml").write_bytes(tostring(project))


def resolve(modules: list[list[Element]]) -> str:
    """Each is resolved alone, as a module, so that no version displaces another."""
    shutil.rmtree(WORK, ignore_errors=True)
    listed = Element("modules")
    for number, parts in enumerate({b"".join(map(tostring, parts)): parts for parts in modules}.values()):
        write_pom(WORK / f"m{number}", ("passgate", f"m{number}", "0"), parts)
        listed.append(text_element("module", f"m{number}"))
    write_pom(WORK, ("passgate", "all", "0"), [listed])
    return maven("--quiet", "--fail-never", "--threads", "4", "-f", str(WORK), "validate", _RESOLVE)[1]


def needed(project: Element, own: dict[tuple[str, str], Element], seen: set[tuple[str, str]]) -> Iterator[Element]:
    """Its dependencies, with each module of the same build replaced by that module's."""
    for each in project.iterfind("dependencies/dependency"):
        if (name := coordinates(each)[:2]) not in own:
            yield from [each] if each.findtext("scope") != "system" else []
        elif name not in seen:
            seen.add(name)
            yield from (inner for inner in needed(own[name], own, seen) if inner.findtext("scope") != "test")


def own_packages(project: Element, own: dict[tuple[str, str], Element]) -> list[Element]:
    listed = parent_element("dependencies", *needed(project, own, set()))
    return [listed, *project.findall("dependencyManagement"), *project.findall("repositories")]


def tools(project: Element, own: Collection[tuple[str, str]]) -> Iterator[list[Element]]:
    sources = parent_element(
        "repositories", *(parent_element("repository", *each) for each in project.iter("pluginRepository"))
    )
    yield from ([help_goal_build(plugin, own), *project.findall("pluginRepositories")] for plugin in plugins(project))
    for each in named_by_plugins(project):
        yield [parent_element("dependencies", *(one for one in each if coordinates(one)[:2] not in own)), sources]


def main() -> None:
    if not (projects := effective_projects()):
        sys.exit(1)
    marked = with_every_marker()
    own = {coordinates(project)[:2]: project for project in (*marked, *projects)}
    if "Could not resolve dependencies" in resolve([own_packages(project, own) for project in projects]):
        sys.exit(1)
    optional = [own_packages(project, own) for project in marked]
    optional += [each for project in (*projects, *marked) for each in tools(project, own)]
    resolve([*optional, *([parent_element("dependencies", *each)] for each in junit_lists())])
    # These bind an artifact to the mirror that it came from, which the box does not know.
    for path in [*REPOSITORY.rglob("_remote.repositories"), *REPOSITORY.rglob("*.lastUpdated")]:
        path.unlink()


if __name__ == "__main__":
    main()
