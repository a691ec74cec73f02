"""Maven. Its repository is filled when the image is built, and it runs offline afterwards."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from passgate.checks import Unverifiable
from passgate.workspace.snapshots import Snapshot
from passgate.workspace.toolchains import Needs

PROGRAMS = frozenset({"mvn"})

_MAVEN = "mvn --batch-mode --quiet -f poms/pom.xml -Dmaven.repo.local=$PWD/m2"
# go-offline fetches the plugins, but fails on a project's own modules, and misses what Surefire fetches only
# once it has a test to run.
_FILL = (
    f"{_MAVEN} --fail-never dependency:go-offline >/dev/null; {_MAVEN} test -DfailIfNoTests=false && chmod -R a+rX m2"
)
_RUNS_THINGS = ("executions", "extensions", "configuration")
_STEERS_A_PLUGIN = re.compile(r"argLine|jvm|maven\.compiler\.(?:executable|fork)|skipTests|maven\.test\..*")


def command(snapshot: Snapshot) -> str | None:
    return "mvn test" if "pom.xml" in snapshot.paths else None


def parse(text: bytes, path: str) -> ElementTree.Element:
    """With its tags out of their namespace."""
    try:
        project = ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise Unverifiable(f"{path} is not XML: {error}") from None
    project.attrib.clear()
    for element in project.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.text, element.tail = (element.text or "").strip(), None
    return project


def needs(snapshot: Snapshot, command: str, chosen: Sequence[str] | None) -> Needs:
    files = {}
    if "pom.xml" in snapshot.paths and (chosen is None or "pom.xml" in chosen):
        for path in snapshot.paths:
            if path.rpartition("/")[2] == "pom.xml" and "/src/" not in f"/{path}":
                files[f"poms/{path}"] = _inert(parse(snapshot.read(path) or b"", path))
                files[f"poms/{path.removesuffix('pom.xml')}src/test/java/EmptyTest.java"] = b"public class EmptyTest {}"
    return Needs(
        apt=("default-jdk-headless", "maven"),
        files=files,
        scripts=(_FILL,) if files else (),
        at_hand=((Path.home() / ".m2/repository", "m2"),),
    )


def _inert(project: ElementTree.Element) -> bytes:
    """A pom can run any command. This one names the same artifacts, and leaves its plugins nothing to do."""
    processors = [path for paths in project.iter("annotationProcessorPaths") for path in paths]
    for parent in list(project.iter()):
        for child in list(parent):
            if child.tag in _RUNS_THINGS or (parent.tag == "properties" and _STEERS_A_PLUGIN.fullmatch(child.tag)):
                parent.remove(child)
    for plugin in project.iterfind("build/plugins/plugin[artifactId='maven-compiler-plugin']"):
        # As the plugin's dependencies they are fetched, and with `proc` at none they are not run.
        listed = plugin.find("dependencies")
        listed = ElementTree.SubElement(plugin, "dependencies") if listed is None else listed
        for processor in processors:
            if processor.find("version") is not None:
                ElementTree.SubElement(listed, "dependency").extend(processor)
        ElementTree.SubElement(ElementTree.SubElement(plugin, "configuration"), "proc").text = "none"
    return bytes(ElementTree.tostring(project, encoding="utf-8"))
