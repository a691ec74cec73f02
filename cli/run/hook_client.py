"""The command of an agent's hook: it carries stdin to passgate's socket, and the answer to stdout.

It is run as a script for every shell command of the agent, so it imports nothing of passgate.
"""

import os
import socket
import sys

SOCKET_FILE = "hook.sock"
MAX_SILENCE = 60
"""passgate sends a newline every few seconds while it works, so no test suite is too slow for this."""


def ask(folder: str, event: bytes, max_silence: float = MAX_SILENCE) -> bytes:
    os.chdir(folder)  # a socket's whole path may be only about 100 bytes long
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(max_silence)
        connection.connect(SOCKET_FILE)
        connection.sendall(b"%d\n%s" % (len(event), event))
        with connection.makefile("rb") as lines:
            answer = next((line for line in lines if line != b"\n"), b"")
    if not answer.endswith(b"\n"):
        raise ConnectionError("it gave no answer")
    return answer


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(ask(sys.argv[1], sys.stdin.buffer.read()))
    except OSError as error:
        sys.exit(f"passgate is not gating this step: {error}")
