"""A repository's `.passgate.yaml`."""

import difflib
import posixpath
import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from passgate.checks import Unverifiable
from passgate.policy import Settings
from passgate.verify.workspace import services
from passgate.verify.workspace.snapshots import Snapshot

FILE = ".passgate.yaml"
MAX_BYTES = 16 * 1024


def _inside(path: str) -> str:
    path = posixpath.normpath(path.replace("\\", "/"))
    if path.startswith(("/", "../")) or path == "..":
        raise ValueError("should be a path inside the repository")
    return "" if path == "." else path


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text[:60]!r} is not {what}")
        return text

    return AfterValidator(check)


_Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Path = Annotated[str, AfterValidator(_inside)]
_Command = Annotated[str, _matching(r"\s*[^\s\0][^\0]*", "a command")]
_Package = Annotated[str, _matching(r"[a-z0-9][\w.+:=~/-]*", "the name of a Debian package")]
_Service = Annotated[str, AfterValidator(services.checked)]
_Variable = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "the name of a variable")]


class RepositorySettings(Settings):
    test: _Command | None = None
    projects: Annotated[tuple[_Path, ...], _Listed] | None = None
    dependencies: Annotated[tuple[_Path, ...], _Listed] | None = None
    """The files that list them, in place of those that would be found."""
    apt: Annotated[tuple[_Package, ...], _Listed] = ()
    env: Mapping[_Variable, Annotated[str, _matching(r"[^\0]*", "text")]] = Field(default_factory=dict)
    setup: Annotated[tuple[_Command, ...], _Listed] = ()
    services: Annotated[tuple[_Service, ...], _Listed] = ()
    files: Annotated[tuple[str, ...], _Listed] = ()
    """Patterns for files that git ignores and the tests need."""
    checks: Annotated[tuple[_Command, ...], _Listed] = ()
    image: str | None = None
    dockerfile: _Path | None = None

    @model_validator(mode="after")
    def _has_one_image(self) -> "RepositorySettings":
        if self.image and self.dockerfile:
            raise ValueError("give `image` or `dockerfile`, not both")
        return self


def load(snapshot: Snapshot) -> RepositorySettings:
    data = snapshot.read(FILE) or b""
    if len(data) > MAX_BYTES:
        raise Unverifiable(f"{FILE} is over {MAX_BYTES // 1024} KiB", code="bad_settings")
    try:
        # Every value is text, so that `1.10` and `true` reach a variable as they were typed.
        document = YAML(typ="base", pure=True).load(data) or {}
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        raise Unverifiable(f"{FILE} is not YAML: {' '.join(str(error).split())[:200]}", code="bad_settings") from None
    if not isinstance(document, dict):
        raise Unverifiable(f"{FILE} should hold keys with values, such as `test: make check`", code="bad_settings")
    try:
        return RepositorySettings.model_validate({k: v for k, v in document.items() if v not in ("", "~", "null")})
    except ValidationError as error:
        problem = error.errors()[0]
        key, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            known = (
                difflib.get_close_matches(key, RepositorySettings.model_fields, 1) or RepositorySettings.model_fields
            )
            message = f"there is no such key. Try {', '.join(known)}"
        raise Unverifiable(f"{FILE}: {key or 'its top'}: {message}", code="bad_settings") from None


def differ(one: Snapshot, other: Snapshot) -> bool:
    """In more than their comments."""
    try:
        return one.read(FILE) != other.read(FILE) and load(one) != load(other)
    except Unverifiable:
        return True
