"""Runs in an image that is being built, and fills Maven's repository without starting any phase of the project's build.

It asks Maven for the effective poms, and then has it resolve a project of our own that lists the same artifacts.
So no plugin that a pom configures is run while there is a network.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, parse, tostring

MAVEN = ("mvn", "--batch-mode", "--no-transfer-progress", "-Dmaven.artifact.threads=16")
REPOSITORY = Path.home() / ".m2/repository"
WORK = Path("/tmp/fetch")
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
        sys.exit(1)
    top = parse("/tmp/effective.xml").getroot()
    for element in top.iter():
        element.tag = element.tag.rpartition("}")[2]
    return top.findall("project") if top.tag == "projects" else [top]


def coordinates(element: Element, group: str = "") -> Coordinates:
    return element.findtext("groupId", group), element.findtext("artifactId", ""), element.findtext("version", "")


def dependency(group: str, artifact: str, version: str, kind: str = "jar") -> Element:
    made = Element("dependency")
    for tag, text in (("groupId", group), ("artifactId", artifact), ("version", version), ("type", kind)):
        SubElement(made, tag).text = text
    return made


def holding(tag: str, *children: Element) -> Element:
    made = Element(tag)
    made.extend(children)
    return made


def plugin_lists(project: Element) -> Iterator[list[Element]]:
    """For each plugin that may act before the tests end: itself, and each artifact that its settings name."""
    for plugin in project.iterfind("build/plugins/plugin"):
        group, artifact, version = coordinates(plugin, "org.apache.maven.plugins")
        phases = [run.findtext("phase", "") for run in plugin.iterfind("executions/execution")]
        if not version or _LATER_PLUGINS.fullmatch(artifact) or all(map(_LATER_PHASES.search, phases)):
            continue
        yield [dependency(group, artifact, version), *plugin.iterfind("dependencies/dependency")]
        yield [dependency("org.codehaus.plexus", "plexus-utils", "1.1")]  # which Maven adds to an older plugin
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


def write_pom(folder: Path, name: Coordinates, parts: list[Element], packaging: str = "pom") -> None:
    project = holding("project", *parts, *dependency(*name)[:3])
    SubElement(project, "modelVersion").text = "4.0.0"
    SubElement(project, "packaging").text = packaging
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pom.xml").write_bytes(tostring(project))


def resolve(modules: list[list[Element]]) -> str:
    """Each is resolved alone, as a module, so that no version displaces another."""
    shutil.rmtree(WORK, ignore_errors=True)
    listed = Element("modules")
    for number, parts in enumerate({b"".join(map(tostring, parts)): parts for parts in modules}.values()):
        write_pom(WORK / f"m{number}", ("passgate", f"m{number}", "0"), parts)
        SubElement(listed, "module").text = f"m{number}"
    write_pom(WORK, ("passgate", "all", "0"), [listed])
    return maven("--quiet", "--fail-never", "--threads", "4", "-f", str(WORK), _RESOLVE)[1]


def needed(project: Element, own: dict[tuple[str, str], Element], seen: set[tuple[str, str]]) -> Iterator[Element]:
    """Its dependencies, with each module of the same build replaced by that module's."""
    for each in project.iterfind("dependencies/dependency"):
        if (name := coordinates(each)[:2]) not in own:
            yield from [each] if each.findtext("scope") != "system" else []
        elif name not in seen:
            seen.add(name)
            yield from (inner for inner in needed(own[name], own, seen) if inner.findtext("scope") != "test")


def main() -> None:
    projects = effective_projects()
    own = {coordinates(project)[:2]: project for project in projects}
    modules, tools = [], []
    for project in projects:
        sources = project.findall("repositories")
        listed = holding("dependencies", *needed(project, own, set()))
        modules.append([listed, *project.findall("dependencyManagement"), *sources])
        plugin_sources = holding(
            "repositories", *(holding("repository", *each) for each in project.iter("pluginRepository"))
        )
        for each in plugin_lists(project):
            tools.append(
                [holding("dependencies", *(one for one in each if coordinates(one)[:2] not in own)), plugin_sources]
            )
    if "Could not resolve dependencies" in resolve(modules):
        sys.exit(1)
    resolve([*tools, *([holding("dependencies", *each)] for each in junit_lists())])
    # These bind an artifact to the mirror that it came from, which the box does not know.
    for path in [*REPOSITORY.rglob("_remote.repositories"), *REPOSITORY.rglob("*.lastUpdated")]:
        path.unlink()


if __name__ == "__main__":
    main()
