"""Reasoning in the text of a reply. Some clients drop it, and others apply the edits that it drafts."""

from collections.abc import Callable

from passgate.checks import Unverifiable
from passgate.think_tags import after_thinking
from passgate.verify.edits.draft import MAX_REPLY_CHARS, Changes
from passgate.verify.edits.files import DoesNotApply


def apply_despite_thinking(
    reply: str, apply: Callable[[str], Changes], *, client_keeps_thinking: bool = False
) -> Changes:
    """What `apply` makes of the reply, as long as that does not depend on whether the client drops the thinking."""
    if len(reply) > MAX_REPLY_CHARS:
        raise Unverifiable(
            f"the reply is over {MAX_REPLY_CHARS:,} characters, too long to read edits from", code="too_large"
        )
    if client_keeps_thinking or (answer := after_thinking(reply)) == reply:
        return apply(reply)
    dropped, kept = _try_apply(apply, answer), _try_apply(apply, reply)
    if isinstance(dropped, DoesNotApply):
        if isinstance(kept, DoesNotApply):
            raise dropped
    elif dropped == kept:
        return dropped
    raise Unverifiable(
        "the reply has edits inside <think>, which the client may or may not apply", code="ambiguous_reply"
    )


def _try_apply(apply: Callable[[str], Changes], reply: str) -> Changes | DoesNotApply:
    try:
        return apply(reply)
    except DoesNotApply as error:
        return error
