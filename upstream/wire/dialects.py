"""The three APIs."""

from passgate.upstream.wire.chat.dialect import ChatDialect
from passgate.upstream.wire.dialect import Dialect, Outbound
from passgate.upstream.wire.messages.dialect import MessagesDialect
from passgate.upstream.wire.responses.dialect import ResponsesDialect
from passgate.upstream.wire.values import Json, Untranslatable

CHAT: Dialect = ChatDialect()
RESPONSES: Dialect = ResponsesDialect()
MESSAGES: Dialect = MessagesDialect()
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (CHAT, RESPONSES, MESSAGES)}


def dialect_of_path(path: str) -> Dialect:
    """A path under /v1. Plain completions and embeddings go by Chat's conventions."""
    return next((dialect for dialect in DIALECTS.values() if path.startswith(dialect.path)), CHAT)


def write_request(dialect: Dialect, outbound: Outbound) -> Json:
    """The body of one call, in the API that its model speaks. Raises Untranslatable."""
    origin = outbound.origin
    if origin.untranslatable and origin.api != dialect.name:
        where, what = origin.untranslatable[0]
        raise Untranslatable(where, f"{what} needs a model that speaks the {origin.api.title()} API")
    body = dialect.write_request(outbound)
    if outbound.is_for_litellm_claude:
        DIALECTS[origin.api].adapt_for_litellm_claude(body, origin)
    return body
