"""Whose fault a compile error is. Only what another attempt could fix is a failure."""

import re
from collections.abc import Callable, Mapping, Sequence

from passgate.plugins.languages.java.box.compiler import CompileError

MAX_SHOWN = 3

_NO_PACKAGE = re.compile(r"package ([\w.]+) does not exist")
_LIBRARY = re.compile(
    r"(?:org|com|io|net|edu|de|it|ch|javax|jakarta|javafx|androidx?|lombok|reactor|okhttp3|retrofit2|kotlin|scala)"
    r"(?:\.(?!example|your|my)|$)"
)
_SYMBOL = re.compile(r"symbol: +(?:static )?(\w+) ([\w$]+)")
_NEWER_SYNTAX = ("compiler.err.preview.feature.disabled", "compiler.err.feature.not.supported")
_SINCE_21 = re.compile(
    r"method (?:(?:get|add|remove|put)(?:First|Last)|reversed|(?:first|last)Entry|clamp|repeat|ofVirtual"
    r"|startVirtualThread|newVirtualThreadPerTaskExecutor|new(?:Linked)?Hash(?:Map|Set))\(.*\n.*"
    r"\b(?:\w*(?:List|Map|Set)|Math|StringBuilder|Thread|Executors)\b|class Sequenced(?:Collection|Map|Set)"
)


def describe(errors: Sequence[CompileError], files: Mapping[str, str]) -> str:
    """The first few, as javac words them, each with its line."""
    shown = []
    for error in errors[:MAX_SHOWN]:
        line = "".join(files.get(error.file, "").split("\n")[error.line - 1 : error.line]).strip()
        message = "; ".join(" ".join(part.split()) for part in error.message.splitlines())
        shown.append(f"{error.file}:{error.line}: error: {message[:300]}" + (f", in `{line[:120]}`" if line else ""))
    return " ".join(shown)


def unverified_reason(
    errors: Sequence[CompileError],
    tests: Mapping[str, str],
    compile_tests_alone: Callable[[], Sequence[CompileError]],
    from_prompt: bool,
    release: int,
) -> tuple[str, str] | None:
    """If these errors do not count against the code, the reason's code and detail."""
    for error in errors:
        if (package := _NO_PACKAGE.match(error.message)) and _is_real_package(package[1], from_prompt):
            return "missing_dependency", f"the sandbox's Java lacks the package {package[1]}"
        if error.code.startswith(_NEWER_SYNTAX) or (release < 21 and _SINCE_21.search(error.message)):
            return (
                "missing_dependency",
                f"this needs a later Java than the sandbox's {release}: {describe([error], {})}",
            )
    if not any(error.file in tests for error in errors):
        return None
    for error in set(errors).intersection(compile_tests_alone()):
        missing = _missing_name(error, tests[error.file])
        if missing is None:
            return "broken_test", f"the tests do not compile: {describe([error], tests)}"
        if from_prompt:
            return "missing_dependency", f"`{missing}` is defined neither in the prompt nor in the reply"
    return None


def _is_real_package(package: str, from_prompt: bool) -> bool:
    """`Map.Entry` with no import also reads as a package. Tests in a prompt may lean on the user's project."""
    return bool(_LIBRARY.match(package)) or (from_prompt and package.islower() and not package.startswith("java."))


def _missing_name(error: CompileError, source: str) -> str | None:
    """The class or method whose absence is the error, if a reply could have supplied it."""
    if package := _NO_PACKAGE.match(error.message):
        return package[1]
    symbol = _SYMBOL.search(error.message)
    is_member = source.encode("utf-16-le", "replace")[2 * error.position :][:2] == b".\0"
    if symbol and (symbol[1] == "class" or (not is_member and (symbol[1] == "method" or symbol[2][0].isupper()))):
        return symbol[2]
    return "an import" if error.code == "compiler.err.import.static.not.found" else None
