"""Takes a shell command apart, as far as that is safe."""

import re

_TOKEN = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[<>]&|&&|\|\||[;&()`{\n#]""", re.DOTALL)
_SETS_UP_THE_SHELL = re.compile(r"(?:cd|export|source|\.|set|unset|umask|ulimit|eval)\s|(?:\w+=\S*\s*)+$")


def split(command: str) -> list[str]:
    """The commands of `a && b`. One such as `cd` goes before each that follows it. Any other list stays whole."""
    marks = [found for found in _TOKEN.finditer(command.strip()) if found[0][0] not in "'\"\\<>"]
    if any(mark[0] != "&&" for mark in marks):
        return [command.strip()]
    edges = [0, *(edge for mark in marks for edge in mark.span()), None]
    context, steps = "", []
    for part in (command.strip()[start:end].strip() for start, end in zip(edges[::2], edges[1::2], strict=True)):
        if _SETS_UP_THE_SHELL.match(part):
            context += f"{part} && "
        else:
            steps.append(context + part)
    return steps or [command.strip()]


def words(command: str) -> set[str]:
    return set(re.findall(r"[\w-]+", command))
