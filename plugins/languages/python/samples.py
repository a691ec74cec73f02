"""Finds the text under each `Input` and `Output` label of a problem statement."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from passgate.checks import Block

_LABEL = re.compile(
    r"[ \t>#*_`=-]*+(?:\d++[.)] ++[*_]*+)?(?P<prefix>(?:sample|example|expected|test) ++)?"
    r"(?P<word>input|output|expected|explanation|example|sample|note|constraint|follow[ -]?up|hint|stdout)s?"
    r"(?: *+[#(]?\d++\)?)?(?: *+copy)?[ *_`]*+(?::(?:\*++|__)?|[=-]*+[ \t]*+$)",
    re.I,
)
_ON_THE_SAME_LINE = re.compile(r"(?:[,;]| -{1,2}>| =>| →)? (?=\*{0,2}(?:Input|Output|Explanation)\*{0,2}:)")
_HTML = re.compile(r"</?(?:strong|b|pre|code|p)>")
_PROSE = re.compile(r"[A-Z(][a-z']*+,?(?: \S++){2}|[A-Z][a-z]++[.!]$")
_DESCRIBES = re.compile(
    r"\b(?:lines?|contains?|consists?|integers?|given|standard|format|numbers?|strings?|arrays?|lists?)\b", re.I
)
_NUMBERS = re.compile(r"[-+\d\s.]++")


@dataclass(frozen=True)
class Sample:
    input: str
    output: str | None
    """None if there is no telling where it ends."""
    written: str
    is_labelled_example: bool
    """Whether it is called an example, a sample or expected, and so is not a report of what some code did."""
    inline: bool


@dataclass
class _Section:
    word: str
    prefix: str = ""
    label: str = ""
    rest: str = ""
    """What follows the label on its line."""
    lines: list[str] = field(default_factory=list)
    fenced: str | None = None
    closed: bool = False

    @property
    def text(self) -> str:
        return self.fenced if self.fenced is not None else "\n".join([self.rest, *self.lines]).strip("\n")

    @property
    def written(self) -> str:
        return "\n".join([self.label, self.fenced or "", *self.lines])


def find_samples(blocks: Sequence[Block]) -> list[Sample]:
    found = []
    sections = _sections(blocks)
    under_heading = False
    for index, section in enumerate(sections):
        under_heading |= section.word in ("example", "sample")
        answers = [each for each in sections[index + 1 : index + 4] if each.word != "stdout"][:2]
        if section.word != "input" or not answers or answers[0].word not in ("output", "expected"):
            continue
        # A judge's report of a wrong answer gives the code's output, and then the right one.
        answer = answers[-1] if answers[-1].word == "expected" else answers[0]
        is_labelled_example = under_heading or bool(section.prefix) or answer.word == "expected"
        if is_labelled_example or not _describes_the_format(section):
            written = f"{section.written}\n{answer.written}"
            found.append(Sample(section.text, _output(answer), written, is_labelled_example, inline=bool(section.rest)))
    return found


def _describes_the_format(section: _Section) -> bool:
    first = section.text.strip().partition("\n")[0]
    return section.fenced is None and not re.search(r"""[="'\[]""", first[:20]) and bool(_DESCRIBES.search(first))


def _sections(blocks: Sequence[Block]) -> list[_Section]:
    sections = [_Section("")]
    for block in blocks:
        last = sections[-1]
        lines = list(_lines(block.text))
        labelled = any((label := _LABEL.match(line)) and label["word"].lower() == "input" for line in lines)
        if block.fenced and not labelled:
            if last.fenced is None and not last.text.strip():
                last.fenced = block.text
            last.closed = True
            continue
        for line in lines:
            if label := _LABEL.match(line):
                prefix = (label["prefix"] or "").strip().lower()
                word = "expected" if prefix == "expected" else label["word"].lower()
                sections.append(_Section(word, prefix, line, line[label.end() :].strip()))
            elif not sections[-1].closed and line.strip() != "Copy":
                sections[-1].lines.append(line)
        sections[-1].closed |= block.fenced
    return sections


def _lines(text: str) -> Iterator[str]:
    quoted = False
    for line in _HTML.sub("", text).replace("\N{NO-BREAK SPACE}", " ").split("\n"):
        label = _LABEL.match(line)
        quoted = line.startswith(">") and bool(label or quoted)
        line = line.removeprefix(">") if quoted and not label else line
        if label:
            first, *others = _ON_THE_SAME_LINE.split(line[label.end() :])
            yield from [label[0] + first, *others]
        else:
            yield line


def _output(section: _Section) -> str | None:
    """Outside a fence, nothing marks where the output ends and the statement goes on."""
    if section.fenced is not None:
        return section.fenced
    paragraphs = [list(lines) for filled, lines in groupby(section.text.split("\n"), _is_nonblank) if filled]
    if not paragraphs:
        return None
    first = paragraphs[0][0].strip()
    kept: list[str] = []
    for paragraph in paragraphs:
        opening = paragraph[0].strip()
        alike = opening.split()[0] == first.split()[0] or (_NUMBERS.fullmatch(first) and _NUMBERS.fullmatch(opening))
        if kept and not alike:
            is_apart = section.rest or _NUMBERS.fullmatch(first) or len(opening.split()) > 2 or opening[0] in "#-*`"
            return "\n".join(kept) if is_apart or _PROSE.match(opening) else None
        for line in paragraph:
            if kept and _PROSE.match(line.strip()) and not _PROSE.match(first):
                return "\n".join(kept)
            kept.append(line)
    return "\n".join(kept)


def _is_nonblank(line: str) -> bool:
    return bool(line.strip())
