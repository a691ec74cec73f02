"""Reads and adds to an agent's own command line. What follows its `--` is never a flag."""

from collections.abc import Collection, Sequence


def take_flags(arguments: Sequence[str], flags: Collection[str]) -> tuple[list[str], list[str]]:
    """The arguments without these flags, and the flags' values."""
    head, tail = _split_at_dashes(arguments)
    rest, values = [], []
    remaining = iter(head)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        if flag not in flags:
            rest.append(argument)
        elif equals:
            values.append(value)
        else:
            values.append(next(remaining, ""))
    return rest + tail, values


def flags_in(arguments: Sequence[str]) -> set[str]:
    return {argument.partition("=")[0] for argument in _split_at_dashes(arguments)[0]}


def append_flags(arguments: Sequence[str], flags: Sequence[str]) -> list[str]:
    head, tail = _split_at_dashes(arguments)
    return [*head, *flags, *tail]


def repeat_flag(flag: str, values: Sequence[str]) -> list[str]:
    return [part for value in values for part in (flag, value)]


def _split_at_dashes(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return list(arguments[:end]), list(arguments[end:])
