"""With no parser, whether an edit to a file of tests only adds to it."""

import re
from dataclasses import dataclass

_KEYWORD = re.compile(r"import|from|as|type|const|let|var|require|use|static")


@dataclass(frozen=True, kw_only=True)
class LineRules:
    """Patterns for a language's lines, with their indentation stripped."""

    imports: str
    declares_a_test: str
    affects_old_tests: str
    """What, among new lines, would act on the old tests."""

    def only_adds(self, before: bytes, after: bytes) -> bool:
        """Every old line is there in its order, and each run of new lines declares a test."""
        old, runs = self._lines(before)[::-1], list[list[str]]([[]])
        used = set(re.findall(r"\w+", "\n".join(old)))
        if not used.isdisjoint(name for name, _ in self._imported(before) - self._imported(after)):
            return False
        for line in self._lines(after):
            if old and old[-1] == line:
                old.pop()
                runs.append([])
            else:
                runs[-1].append(line)
        declares, affects = re.compile(self.declares_a_test), re.compile(self.affects_old_tests)
        return not old and all(
            any(map(declares.match, run)) and not any(map(affects.search, run)) for run in runs if run
        )

    def _lines(self, data: bytes) -> list[str]:
        lines = (line.strip() for line in data.decode(errors="replace").splitlines())
        is_comment = re.compile(rf"//(?!go:| ?\+build| ?Output:)|{self.imports}").match
        return [line for line in lines if line and not is_comment(line)]

    def _imported(self, data: bytes) -> set[tuple[str, str]]:
        """Each name, with where it comes from."""
        found = set()
        for line in filter(re.compile(self.imports).match, map(str.strip, data.decode(errors="replace").splitlines())):
            # The source is quoted, or else it stands before the name.
            names, _, source = line.replace("'", '"').replace("::", ".").partition('"')
            source, _, names = (
                (source.partition('"')[0], "", names) if source else line.replace("::", ".").rpartition(".")
            )
            names = names.strip() or source.rpartition("/")[2]
            found |= {(name, source) for name in re.findall(r"\w+", names) if not _KEYWORD.fullmatch(name)}
        return found
