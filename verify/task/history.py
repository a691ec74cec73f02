"""The agent and the model each know a part of the conversation that the other does not."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

from passgate.digests import json_digest
from passgate.policy import Message
from passgate.think_tags import after_thinking
from passgate.verify.task.session_state import Feedback
from passgate.verify.turns.turn import text_of

_COMMITS = re.compile(r"\bgit\b.{0,80}?\b(?:commit|merge|rebase|cherry-pick|revert|am)\b")


def anchor(message: Message) -> str:
    """What a reply is known by when it comes back: its first tool call's id, or else its words."""
    calls = message.get("tool_calls")
    if isinstance(calls, list) and calls and isinstance(calls[0], dict) and calls[0].get("id"):
        return str(calls[0]["id"])
    return digest(after_thinking(text_of(message)).strip())


def digest(*parts: object) -> str:
    return json_digest(parts)[:32]


def replies_after(messages: Sequence[Message], index: int) -> list[Message]:
    return [message for message in messages[index + 1 :] if message["role"] == "assistant"]


def may_have_committed(replies: Sequence[Message]) -> bool:
    return any(_COMMITS.search(json.dumps([reply.get("tool_calls"), text_of(reply)])) for reply in replies)


def with_feedback(messages: Sequence[Message], feedback: Sequence[Feedback]) -> list[Message]:
    """Each feedback goes before the reply that it led to, and is left out once the agent has dropped that reply."""
    if not feedback:
        return list(messages)
    places = defaultdict(list)
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            places[anchor(message)].append(index)
    before: dict[int, Sequence[Message]] = {}
    for given in feedback:
        if given.anchor in places:  # some servers give every call one id
            before[min(places[given.anchor], key=lambda index: abs(index - given.index))] = given.messages
    return [each for index, message in enumerate(messages) for each in (*before.get(index, ()), message)]
