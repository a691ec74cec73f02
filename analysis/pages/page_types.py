"""What every page is made of.

A view is a module with `PARAMETERS`, `page(engine, query) -> Page` and `download(engine, query) -> CsvDownload`. The
second is what the same address gives with `format=csv`. Both run on a thread, and may raise `PageError`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlencode

from jinja2 import ChoiceLoader, PackageLoader

from passgate.analysis import number_format
from passgate.analysis.pages import explanations, time_format
from passgate.analysis.reports import plots
from passgate.ledger.inserts import clean_text

MAX_VALUE_LENGTH = 2000


class PageError(Exception):
    """Its message is shown in the page's place."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Page:
    template: str
    title: str
    context: Mapping[str, Any]


@dataclass(frozen=True)
class CsvDownload:
    name: str
    """Of the file, without its ending. Never a user's text."""
    columns: Sequence[str]
    rows: Iterable[Mapping[str, Any]]
    """Read as the download goes on, so a generator should hold no connection between rows."""


class QueryParams(dict[str, str]):
    """An address's parameters. An empty one, as a form sends it, is absent."""

    def __init__(self, given: Mapping[str, str]) -> None:
        if any(len(value) > MAX_VALUE_LENGTH for value in given.values()):
            raise PageError(f"A parameter may have at most {MAX_VALUE_LENGTH:,} characters.")
        super().__init__({name: clean_text(value) for name, value in given.items() if value})

    def choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        if name in self and self[name] not in choices:
            raise PageError(f'"{name}" should be one of {", ".join(choices)}, not "{self[name]}".')
        return self.get(name, default)


def link(path: str, query: Mapping[str, object] | None = None, /, **changes: object) -> str:
    """The address of /ui/`path`. A change to None takes that parameter out."""
    kept = {name: value for name, value in {**(query or {}), **changes}.items() if value not in (None, "")}
    return f"/ui/{path}".removesuffix("/") + (f"?{urlencode(kept)}" if kept else "")


TEMPLATES = plots.TEMPLATES.overlay(
    loader=ChoiceLoader([PackageLoader("passgate.analysis.pages"), PackageLoader("passgate.analysis.reports")])
)
TEMPLATES.globals["link"] = link
TEMPLATES.filters.update(
    percent=number_format.percent,
    cost=number_format.cost,
    count=partial(number_format.number, unknown="unknown"),
    seconds=partial(number_format.number, spec=",.2f"),
    minute=time_format.minute,
    second=time_format.second,
    field=time_format.field,
    short_reason=explanations.short_reason,
)
