"""A YAML file as plain data, and errors that point into it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.resolver import VersionedResolver

from passgate import redaction

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 32

Location = Sequence[str | int]
_WORD = re.compile(r"^[^<].{7}")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


class ConfigError(Exception):
    """Each line of the message names a file, a line and a key, and says what is wrong there."""

    def __str__(self) -> str:
        return redaction.redact(super().__str__())


class Document:
    resolver: type[VersionedResolver] = VersionedResolver

    def __init__(self, path: Path, expected: str = "`models:` and `routes:`") -> None:
        self.path = path
        self._values = 0
        try:
            with path.open("rb") as file:
                self._source = file.read(MAX_BYTES + 1)
            if len(self._source) > MAX_BYTES:
                raise ConfigError(f"{path}: a config may have at most {MAX_BYTES:,} bytes")
            # Text that was copied from a web page is indented with no-break spaces.
            self._source = self._source.replace("\N{NO-BREAK SPACE}".encode(), b" ")
            yaml = YAML(typ="safe", pure=True)
            yaml.Resolver = self.resolver
            data = yaml.load(self._source)
        except FileNotFoundError:
            raise ConfigError(f"{path}: no such file; `passgate init` writes one") from None
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
        except MarkedYAMLError as error:
            raise ConfigError(f"{path}:{error.problem_mark.line + 1}: {_syntax_problem(error)}") from None
        except YAMLError as error:
            raise ConfigError(f"{path}: not UTF-8 text: {str(error).splitlines()[0]}") from None
        except (ValueError, TypeError) as error:
            raise ConfigError(f"{path}: not valid YAML: {_unquoted(str(error))}") from None
        except RecursionError:
            raise ConfigError(f"{path}: nested more than {MAX_DEPTH} deep") from None
        if not isinstance(data, dict):
            raise ConfigError(f"{path}:1: should hold keys such as {expected}")
        self.data: dict[str, Any] = data

    def holds(self, text: str) -> bool:
        return text.encode(errors="replace") in self._source

    def resolve(self, value: Any, at: Location = ()) -> Any:
        """Fill in ${VARIABLES}, and make every key a string."""
        self._values += 1
        if self._values > MAX_VALUES or len(at) > MAX_DEPTH:
            raise ConfigError(f"{self.path}: more than {MAX_VALUES:,} values, or nested more than {MAX_DEPTH} deep")
        if isinstance(value, dict):
            return {str(key): self.resolve(item, (*at, str(key))) for key, item in value.items()}
        if isinstance(value, list):
            return [self.resolve(item, (*at, index)) for index, item in enumerate(value)]
        try:
            return self.filled(value)
        except ValueError as error:
            raise self.error(at, str(error)) from None

    def filled(self, value: Any) -> Any:
        try:
            return _VARIABLE.sub(lambda match: os.environ[match[1]], value) if isinstance(value, str) else value
        except KeyError as error:
            raise ValueError(f"the environment variable {error.args[0]} is not set") from None

    def error(self, at: Location, problem: str) -> ConfigError:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{named(part)}" for part in at).lstrip(".")
        return ConfigError(f"{self.path}:{self._line(at)}: {key}: {problem}")

    def _line(self, at: Location) -> int:
        """The line of this key, or of the nearest one above it that the file has."""
        node = YAML(typ="safe", pure=True).compose(self._source)
        line: int = node.start_mark.line
        for part in at:
            children: dict[str | int, Any] = {}
            if isinstance(node, MappingNode):
                children = {str(key.value): (key, value) for key, value in node.value}
            elif isinstance(node, SequenceNode):
                children = {index: (item, item) for index, item in enumerate(node.value)}
            if part not in children:
                break
            marker, node = children[part]
            line = marker.start_mark.line
        return line + 1


def _syntax_problem(error: MarkedYAMLError) -> str:
    problem = str(error.problem)
    if "'\\t'" in problem:
        return "YAML is indented with spaces, not tabs"
    if "duplicate key" in problem:
        return problem.partition(" with value")[0]  # the value may be a secret
    hint = '; inside { } or [ ], put "${NAME}" in quotes' if "got '{'" in problem else ""
    return f"not valid YAML: {_unquoted(problem)}{hint}"


def _unquoted(problem: str) -> str:
    """What YAML took for an alias, a tag or a number may be a secret."""
    return re.sub(r"(?<!\w)'([^']*)'", lambda quoted: "…" if _WORD.search(quoted[1]) else quoted[0], problem)


def named(key: str) -> str:
    """`{api_key:sk-...}`, with no space, is one key."""
    name = re.split(r"[:= ]", key, maxsplit=1)[0]
    return f"{key[: len(name) + 1]}…" if name != key and redaction.is_secret(name) else key
