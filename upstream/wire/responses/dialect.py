"""What sets Responses apart from Chat Completions."""

from collections.abc import Mapping
from typing import Any

from passgate.upstream.wire.dialect import Dialect, Outbound, ReplyCodec, patch_of
from passgate.upstream.wire.error_types import STATUSES
from passgate.upstream.wire.origin import Origin
from passgate.upstream.wire.responses import replies, request_reader, request_writer
from passgate.upstream.wire.values import Json


class ResponsesDialect(Dialect):
    name = "responses"
    path = "responses"
    codec = ReplyCodec(
        items_field="output",
        read_items=request_reader.assistant,
        to_events=replies.to_events,
        reader=replies.Reader,
        writer=replies.Writer,
    )
    param_names = request_writer.NAMES
    feature_headers = ("openai-beta", "x-codex-beta-features", "x-openai-internal-codex-responses-lite")
    error_statuses = STATUSES
    prompt_field = "input"
    stores_replies = True

    def read_request(self, body: Mapping[str, Any]) -> Origin:
        return request_reader.read(body)

    def write_request(self, outbound: Outbound) -> Json:
        origin, params = patch_of(outbound, self.name)
        return request_writer.write(origin, outbound.messages, params, outbound.concessions)

    def wants_overflow_in_stream(self, client_headers: Mapping[str, str]) -> bool:
        """Codex knows an overflow only as `response.failed`."""
        return "codex" in f"{client_headers.get('originator')} {client_headers.get('user-agent')}".lower()
