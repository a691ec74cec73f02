"""A system call filter for bubblewrap, which unlike Docker brings none: see seccomp(2)."""

import errno
import platform
import struct

from passgate.jobs import SandboxUnavailable

# Namespaces do not hide the user's keyrings, so add_key, request_key and keyctl are refused. So are four
# large parts of the kernel that no test needs: bpf, perf_event_open, userfaultfd and io_uring_setup.
_MACHINES = {
    "x86_64": (0xC000003E, (248, 249, 250, 321, 298, 323, 425)),
    "aarch64": (0xC00000B7, (217, 218, 219, 280, 241, 282, 425)),
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE = 0, 4
_X32_CALLS = 0x40000000
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM


def program() -> bytes:
    """Classic BPF. Each step is an operation, the steps to skip if true and if false, and an operand."""
    if platform.machine() not in _MACHINES:
        raise SandboxUnavailable(f"bubblewrap is not supported on {platform.machine()}: use Docker.")
    architecture, refused = _MACHINES[platform.machine()]
    refuse = (_RETURN, 0, 0, _REFUSE)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), refuse]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for call in refused:
        steps += [(_IF_EQUAL, 0, 1, call), refuse]
    steps.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *step) for step in steps)
