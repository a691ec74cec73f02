"""Removes the reasoning that a model writes in `<think>` tags.

A tag may also be a string in the reply's code. `strip_thinking` keeps such a tag, and most clients do not.
"""

import re

_OPENING = re.compile(r"^[ \t]*+<(think|thinking)>", re.M)
# A chat template may have written the opening tag. In the middle of a line, this one is likelier a string.
_LONE_CLOSING = re.compile(r"^</think>|</think>(?=[ \t\r]*+(?:$|```))", re.M)


def strip_thinking(reply: str) -> str:
    """The reply without any block of reasoning. One that is never closed runs to the end."""
    kept = []
    position = 0
    lone, opening = _LONE_CLOSING.search(reply), _OPENING.search(reply)
    if lone and not (opening and opening.start() < lone.start()):
        position = lone.end()
    while opening := _OPENING.search(reply, position):
        kept.append(reply[position : opening.start()])
        closing = f"</{opening[1]}>"
        end = reply.find(closing, opening.end())
        position = len(reply) if end < 0 else end + len(closing)
    return "".join([*kept, reply[position:]])


def after_thinking(reply: str) -> str:
    """What a client keeps if it drops the reasoning that opens a reply: all after the first `</think>`."""
    _, closing, answer = reply.partition("</think>")
    return answer if closing and (reply.lstrip().startswith("<think>") or "<think>" not in reply) else reply
