"""Chat Completions is the engine's own form, so only what another API left in a conversation needs work."""

from collections.abc import Mapping
from typing import Any

from passgate.frozen_json import rewriter
from passgate.upstream.wire import original_blocks, reasoning_codec, tool_call_ids
from passgate.upstream.wire.chat.conversation import fit_to_templates, with_valid_call_ids
from passgate.upstream.wire.dialect import Dialect, Outbound, with_paragraph
from passgate.upstream.wire.origin import Origin
from passgate.upstream.wire.reasoning_parts import answer_of, without_reasoning
from passgate.upstream.wire.values import Json, naming_field, objects, without


class ChatDialect(Dialect):
    name = "chat"
    path = "chat/completions"

    def read_request(self, body: Mapping[str, Any]) -> Origin:
        return Origin(api=self.name, body=body, is_converted=False)

    def write_request(self, outbound: Outbound) -> Json:
        is_converted, concessions = outbound.origin.is_converted, outbound.concessions
        if not (is_converted or concessions or any(original_blocks.KEY in each for each in outbound.messages)):
            return {"messages": outbound.messages, **outbound.params}
        is_claude = outbound.is_for_litellm_claude
        foreign = (original_blocks.KEY, "reasoning_items", *(() if is_claude else ("thinking_blocks",)))
        with naming_field("messages"):
            messages = [
                _without(each, foreign if is_converted or original_blocks.KEY in each else ())
                for each in outbound.messages
            ]
            if "reasoning" in concessions:
                messages = list(map(_without_reasoning, messages))
            if "ids" in concessions:
                messages = with_valid_call_ids(messages, tool_call_ids.FOR_ANY)
            elif is_claude:
                messages = with_valid_call_ids(messages, tool_call_ids.FOR_MESSAGES)
            elif is_converted and not outbound.litellm_model:  # litellm keeps Gemini's signatures in the ids
                messages = with_valid_call_ids(messages, tool_call_ids.FOR_CHAT)
            if is_converted:
                messages = fit_to_templates(messages, keeps_tool_images=is_claude)
        return {"messages": messages, **outbound.params}

    def append_text(self, reply: Json, text: str) -> Json:
        first, *others = reply["choices"]
        message = first["message"] | {"content": with_paragraph(answer_of(first["message"]), text)}
        return reply | {"choices": [first | {"message": message}, *others]}


_without = rewriter(without)


@rewriter
def _without_reasoning(message: Json) -> Json:
    stripped = without(message, reasoning_codec.REASONING)
    if isinstance(content := message.get("content"), list):
        stripped["content"] = without_reasoning(content) or ""
    if calls := objects(stripped.get("tool_calls")):
        stripped["tool_calls"] = [without(call, ("extra_content",)) for call in calls]
    return stripped
