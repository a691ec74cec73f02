"""Sorts Chat's deltas, which may come in any order, into blocks that open, grow and close one after another."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from passgate.upstream.wire import reasoning_codec
from passgate.upstream.wire.values import Json, function_call, json_object, objects, pick, text_of, to_json

Kind = Literal["text", "refusal", "reasoning", "call"]


@dataclass(eq=False)
class Block:
    kind: Kind
    pieces: list[str] = field(default_factory=list)
    signed: Json = field(default_factory=dict)
    id: str = ""
    name: str = ""
    is_custom: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)


Step = tuple[Literal["open", "grow", "close"], Block, str]


class Blocks:
    def __init__(self, seed: str) -> None:
        """`seed` makes the ids of tool calls that come without one."""
        self.all: list[Block] = []
        self._seed = seed
        self._open: Block | None = None
        self._waiting: dict[Block, None] = {}
        self._steps: list[Step] = []
        self._calls: dict[str, Block] = {}
        self._blank: list[str] = []
        self._reasoning_key = "reasoning_content"

    def feed(self, delta: Mapping[str, Any]) -> list[Step]:
        """Takes a whole message too."""
        self._reasoning(delta)
        if text := text_of(delta.get("content")):
            self._text(text)
        if refusal := text_of(delta.get("refusal")):
            self._grow(self._current("refusal"), refusal)
        for piece in objects(delta.get("tool_calls")):
            self._call(piece)
        steps, self._steps = self._steps, []
        return steps

    def finish(self) -> list[Step]:
        self._close()
        for block in self._waiting:
            self._steps += [("open", block, ""), ("grow", block, block.text), ("close", block, "")]
        steps, self._steps, self._waiting = self._steps, [], {}
        return steps

    @property
    def message(self) -> Json:
        def of(kind: Kind) -> list[Block]:
            return [block for block in self.all if block.kind == kind]

        text = "".join([*(block.text for block in of("text")), *self._blank])
        message: Json = {"role": "assistant", "content": text or None}
        if refusal := "".join(block.text for block in of("refusal")):
            message["refusal"] = refusal
        if calls := of("call"):
            message["tool_calls"] = [
                {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.text}}
                if call.is_custom
                else function_call(call.id, call.name, call.text)
                for call in calls
            ]
        reasoning_codec.restore(message, [(block.text, block.signed) for block in of("reasoning")])
        if "reasoning_content" in message:
            message[self._reasoning_key] = message.pop("reasoning_content")
        return message

    def _text(self, text: str) -> None:
        self._blank.append(text)
        if text.strip() or (self.all and self.all[-1].kind == "text"):  # Anthropic refuses a blank block
            self._grow(self._current("text"), "".join(self._blank))
            self._blank.clear()

    def _reasoning(self, delta: Mapping[str, Any]) -> None:
        thinking = objects(delta.get("thinking_blocks"))
        signed = [("thinking_blocks", each) for each in thinking if each.get("signature") or each.get("data")]
        signed += [("reasoning_items", each) for each in objects(delta.get("reasoning_items"))]
        if delta.get("reasoning") and not delta.get("reasoning_content"):
            self._reasoning_key = "reasoning"
        text = text_of(delta.get("reasoning_content") or delta.get("reasoning"))
        if text and not any(thought_text(entry) for _, entry in signed):
            self._grow(self._current("reasoning"), text)
        for key, entry in signed:
            self._sign(key, {name: value for name, value in entry.items() if name != "index"})
        if details := objects(delta.get("reasoning_details")):
            self._current("reasoning").signed.setdefault("reasoning_details", []).extend(details)

    def _sign(self, key: str, entry: Json) -> None:
        """The entry ends the reasoning that has streamed so far, and may repeat its text."""
        redacted = entry.get("type") == "redacted_thinking"
        block = self._begin(Block("reasoning")) if redacted else self._current("reasoning")
        if not block.pieces:
            self._grow(block, thought_text(entry))
        if key == "thinking_blocks" and not redacted:
            entry = {"type": "thinking", "thinking": block.text, "signature": entry.get("signature")}
        block.signed[key] = [entry]
        if block is self._open:
            self._close()

    def _call(self, piece: Json) -> None:
        function = next(iter(objects([piece.get("function"), piece.get("custom")])), {})
        index, call_id, name = str(piece.get("index")), text_of(piece.get("id")), text_of(function.get("name"))
        block = self._calls.get(index)
        # Some servers give every call one index, or none; some repeat the id and the name in each piece.
        if block is None or (block.id != call_id if call_id else bool(name and block.name and index == "None")):
            block = Block("call", id=call_id or f"call_{self._seed}{len(self.all)}", name=name)
            block.is_custom = "custom" in piece and not piece.get("function")
            if piece.get("extra_content"):
                extra = {"id": block.id, **pick(piece, "extra_content")}
                self._current("reasoning").signed.setdefault("calls", []).append(extra)
            self._calls[index] = self._begin(block)
        elif name != block.name:
            block.name += name
        arguments = function.get("arguments", function.get("input"))
        self._grow(block, to_json(arguments) if isinstance(arguments, dict) else text_of(arguments))

    def _current(self, kind: Kind) -> Block:
        last = self.all[-1] if self.all else None
        if last and last.kind == kind and not last.signed.keys() & {"thinking_blocks", "reasoning_items"}:
            return last
        return self._begin(Block(kind))

    def _begin(self, block: Block) -> Block:
        self.all.append(block)
        unfinished = self._open if self._open and self._open.kind == "call" else None
        if self._waiting or (unfinished and json_object(unfinished.text) is None):
            self._waiting[block] = None
            return block
        self._close()
        self._open = block
        if block.kind != "call":  # a call opens with its arguments, by when its name is whole
            self._steps.append(("open", block, ""))
        return block

    def _grow(self, block: Block, text: str) -> None:
        if not text:
            return
        if block is self._open:
            if block.kind == "call" and not block.pieces:
                self._steps.append(("open", block, ""))
            self._steps.append(("grow", block, text))
        block.pieces.append(text)

    def _close(self) -> None:
        if block := self._open:
            if block.kind == "call" and not block.pieces:
                self._steps.append(("open", block, ""))
            self._steps.append(("close", block, ""))
        self._open = None


def thought_text(entry: Mapping[str, Any]) -> str:
    """What can be read of a thinking block or a reasoning item."""
    return text_of(entry.get("thinking") or entry.get("summary") or entry.get("content"), "\n\n")
