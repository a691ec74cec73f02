"""Finds a repository's projects, and makes targets of them. This blocks, and raises Unverifiable."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from passgate.checks import Unverifiable
from passgate.toolchains import Project, commands, folders
from passgate.workspace import git, repository_settings, targets
from passgate.workspace.ecosystems import Ecosystems
from passgate.workspace.repository_settings import FILE, RepositorySettings
from passgate.workspace.settings import Suite
from passgate.workspace.snapshots import Snapshot
from passgate.workspace.targets import Part, Target

MOST_PROJECTS = 12


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a repository is tested. It is read from a baseline, so a task cannot change its own."""

    snapshot: Snapshot
    suite: Suite
    settings: RepositorySettings
    groups: Sequence[Sequence[Part]]
    """The projects that share each environment."""

    def target(self, group: Sequence[Part]) -> Target:
        tested = {part.project.folder for each in self.groups for part in each if part.plan.tests}
        return targets.make(group, self.settings, self.suite, self.snapshot, names_folders=len(tested) > 1)

    def target_for(self, group: Sequence[Part], tree: Snapshot) -> Target:
        """The baseline's commands, with the packages that this tree lists."""

        def replanned(part: Part, baseline: Project | None) -> Part:
            plan = part.toolchain.plan(replace(part.project, files=tree, baseline=baseline))
            return replace(part, plan=replace(plan, tests=part.plan.tests))

        parts = [replanned(part, None) for part in group]
        if any(new.plan.layers != old.plan.layers for new, old in zip(parts, group, strict=True)):
            parts = [replanned(part, part.project) for part in group]
        return self.target(parts)


def describe(snapshot: Snapshot, suite: Suite, ecosystems: Ecosystems) -> Layout:
    own = repository_settings.load(snapshot)
    for key, paths in (("dependencies", own.dependencies or ()), ("dockerfile", filter(None, [own.dockerfile]))):
        if absent := [path for path in paths if snapshot.read(path) is None]:
            raise Unverifiable(f"{FILE}: {key}: the workspace has no {absent[0]}")
    whole = Project(
        files=snapshot,
        root=snapshot.root,
        command=suite.settings.test or own.test,
        pip=suite.pip,
        tag=git.last_tag(snapshot.root),
        has_own_image=bool(suite.image or own.image or own.dockerfile),
    )
    places = [(name, folder) for name, each in ecosystems.toolchains.items() for folder in each.find(whole)]
    places = places if own.projects is None else _chosen(places, own.projects)
    if len(places) > 10 * MOST_PROJECTS:
        raise _too_many()

    def part(name: str, folder: str) -> Part:
        lists = [posixpath.relpath(path, folder or ".") for path in own.dependencies or ()]
        project = replace(whole, folder=folder, dependencies=None if own.dependencies is None else lists)
        return Part(name, ecosystems.toolchains[name], project, ecosystems.toolchains[name].plan(project))

    def with_needs(main: Part) -> list[Part]:
        near = (place for place in places if folders.is_within(place[1], main.project.folder))
        needed = [part(*place) for place in near if place[0] in main.plan.needs]
        return [*(replace(each, plan=replace(each.plan, tests=())) for each in needed), main]

    named = _named(" ".join((whole.command or "", *own.setup, *own.checks)), places, ecosystems)
    parts = []
    if not (whole.command and commands.words(whole.command) & ecosystems.programs):
        parts = [each for each in (part(*place) for place in places) if each.plan.tests]
        if not (parts or whole.command):
            raise Unverifiable(f"no test command was found: give the route's workspace a `test`, or put one in {FILE}")
    if whole.command and not (parts or named):
        parts = [part(*place) for place in places]
    parts += [part(*place) for place in named if all(each.name != place[0] for each in parts)]
    if len(parts) > MOST_PROJECTS:
        raise _too_many()
    groups = [with_needs(each) for each in parts]
    if whole.command or own.setup or own.checks:  # the user's commands may need any of them
        groups = [list({(each.name, each.project.folder): each for group in groups for each in group}.values())]
    return Layout(snapshot=snapshot, suite=suite, settings=own, groups=groups)


def _chosen(places: Sequence[tuple[str, str]], wanted: Sequence[str]) -> list[tuple[str, str]]:
    if absent := [folder for folder in wanted if all(folder != found for _, found in places)]:
        known = ", ".join(sorted({folder or "." for _, folder in places})) or "none"
        raise Unverifiable(f"{FILE}: projects: no project was found in {absent[0] or '.'}. There are: {known}")
    return [(name, folder) for name, folder in places if folder in wanted]


def _named(command: str, places: Sequence[tuple[str, str]], ecosystems: Ecosystems) -> list[tuple[str, str]]:
    """For each toolchain whose program a command names: the projects that it names too, or else the outermost."""
    words, paths = commands.words(command), [path.removeprefix("./") for path in re.findall(r"[\w./-]+", command)]
    named = []
    for name in (name for name, each in ecosystems.toolchains.items() if not words.isdisjoint(each.programs)):
        found = [folder for other, folder in places if other == name]
        entered = [folder for folder in found if folder and any(folders.is_within(path, folder) for path in paths)]
        named += [(name, folder) for folder in entered or folders.outermost(found) or [""]]
    return named


def _too_many() -> Unverifiable:
    return Unverifiable(f"the repository has over {MOST_PROJECTS} projects: list some under `projects` in {FILE}")
