"""What a process and all of its descendants use, from Linux's /proc."""

import os
import resource
from contextlib import suppress
from pathlib import Path

_PARENT, _TICKS, _RESIDENT_PAGES = 1, slice(11, 15), 21  # in /proc/PID/stat, counted from after the name


def _tree(root: int) -> list[list[str]]:
    everyone = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has ended
            everyone[int(stat.parent.name)] = stat.read_text().rpartition(")")[2].split()
    family = [root]
    for parent in family:
        family += [pid for pid, fields in everyone.items() if int(fields[_PARENT]) == parent]
    return [everyone[pid] for pid in family]


def resident_mib(root: int) -> float:
    return sum(int(fields[_RESIDENT_PAGES]) for fields in _tree(root)) * resource.getpagesize() / 2**20


def processor_seconds(root: int) -> float:
    return sum(int(ticks) for fields in _tree(root) for ticks in fields[_TICKS]) / os.sysconf("SC_CLK_TCK")


def busy_seconds() -> float:
    """Of the whole machine, on all of its cores, with what the hypervisor took."""
    user, nice, system, _idle, _waiting, *rest = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + sum(rest)) / os.sysconf("SC_CLK_TCK")


def descriptors(pid: int) -> int:
    return sum(1 for _ in Path(f"/proc/{pid}/fd").iterdir())
