"""Top-level classes, and the source files that they are written out as."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from passgate.checks import Candidate
from passgate.plugins.languages.java.required_symbols import RequiredSymbols, is_junit
from passgate.plugins.languages.java.syntax import Item, identifiers_of

_TEST_LIBRARY = re.compile(r"org\.(?:mockito|assertj|testng)\.")


@dataclass(frozen=True)
class SourceClass:
    item: Item
    package: str = ""
    imports: tuple[Item, ...] = ()

    def with_members(self, members: Iterable[Item]) -> "SourceClass":
        return replace(self, item=self.item.with_members(members))

    def without_tests(self, required: RequiredSymbols) -> "SourceClass":
        """Without its own tests, nor its main unless the tests call that. A cut in either then does no harm."""
        members = self.item.members
        kept = [m for m in members if not is_junit(m) and not (m.is_main and "main" not in required.calls)]
        is_whole = self.item.is_closed or (members and members[-1] not in kept)
        return self.with_members(kept) if len(kept) < len(members) and is_whole else self


def classes_of(items: Iterable[Item]) -> Iterator[SourceClass]:
    """One block may hold several files, each of which begins with its package or its imports."""
    package, imports = "", list[Item]()
    shared: tuple[Item, ...] | None = None
    for item in items:
        if item.kind == "package":
            package, imports, shared = item.name, [], None
        elif item.kind == "import":
            if shared is not None:
                imports, shared = [], None
            imports.append(item)
        elif item.kind == "type":
            shared = tuple(imports) if shared is None else shared
            yield SourceClass(item, package, shared)


def to_candidate(
    program: Sequence[SourceClass], reply_imports: Sequence[Item], prompt_imports: Sequence[Item]
) -> Candidate | None:
    """A file for each package."""
    packages: dict[str, list[SourceClass]] = {}
    for each in program:
        packages.setdefault(each.package, []).append(each)
    files = {}
    from_prompt = [item for item in prompt_imports if item.name.startswith("java.") or item.name[-1:] != "*"]
    for package, classes in packages.items():
        classes.sort(key=lambda each: not each.item.is_closed)  # what is cut off would swallow the next
        own = [item for imports in {id(each.imports): each.imports for each in classes}.values() for item in imports]
        lines = [f"package {package};"] if package else []
        lines += [item.text.strip() for item in own if item.error]  # for javac to report
        lines += imports_for([each.item for each in classes], [*own, *reply_imports, *from_prompt])
        path = "/".join([*filter(None, package.split(".")), f"{classes[0].item.name}.java"])
        files[path] = (
            "\n\n".join(filter(None, ["\n".join(lines), *(each.item.text.strip() for each in classes)])) + "\n"
        )
    if not files:
        return None
    return Candidate(code=files.pop(next(iter(files))), files=files)


def imports_for(items: Sequence[Item], offered: Iterable[Item]) -> list[str]:
    """Those that these items can use. Of two for one name, the first wins."""
    used, declared = identifiers_of(items), {item.name for item in items if item.kind == "type"}
    chosen: dict[str, str] = {}
    for item in offered:
        last, is_static = item.name.rpartition(".")[2], "static" in item.modifiers
        is_wanted = not _TEST_LIBRARY.match(item.name) if last == "*" else last in used and last not in declared
        if is_wanted and not item.error:
            line = f"import {'static ' * is_static}{item.name};"
            chosen.setdefault(line if last == "*" or is_static else last, line)
    return list(chosen.values())
