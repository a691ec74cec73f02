"""Token counts: as a server reported them, or estimated where it has not."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, TypeGuard

from passgate.frozen_json import memoized

BYTES_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 4
TOKENS_PER_ATTACHMENT = 800
_RUN = re.compile(r"([ \t=#*_-])\1{2,}+")  # an indent or a ruled line is about one token
_PROMPTING = ("prompt", "input", "suffix", "tools", "functions")
_MAX_APART = 10_000
"""More values than this are quicker to measure together."""
_CHEAP = b"abcdefghijklmnopqrstuvwxyz "
_SEQUENCES, _MAPPINGS = (list, tuple), (dict, Mapping)  # asking for dict first is several times quicker
_ATTACHMENTS = ("image_url", "image", "input_image", "file", "input_file", "document", "input_audio", "video_url")
LENGTH_KEYS = ("max_completion_tokens", "max_tokens")
_DETAILS = (
    ("prompt_tokens_details", "cached_tokens"),
    ("prompt_tokens_details", "cache_write_tokens"),
    ("completion_tokens_details", "reasoning_tokens"),
)


@dataclass(frozen=True, kw_only=True)
class Usage:
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    source: Literal["reported", "estimated", "refused"] | None = None
    is_prompt_reported: bool = False
    """Although the rest is estimated."""


REFUSED = Usage(prompt_tokens=0, cached_tokens=0, completion_tokens=0, source="refused")


def read_usage(usage: object) -> Usage | None:
    """Read OpenAI's `usage`. Zero prompt tokens is how some servers say that they did not count."""
    prompt = _count(usage, "prompt_tokens")
    if not prompt:
        return None
    completion, total = _count(usage, "completion_tokens"), _count(usage, "total_tokens")
    if total is not None and total >= prompt:
        # Embeddings have no completion, and some providers leave reasoning out of theirs, yet bill it.
        completion = max(completion or 0, total - prompt)
    return Usage(
        prompt_tokens=prompt,
        cached_tokens=_part(usage, prompt, "prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens"),
        cache_write_tokens=_part(
            usage, prompt, "prompt_tokens_details.cache_write_tokens", "cache_creation_input_tokens"
        ),
        completion_tokens=completion,
        reasoning_tokens=_part(usage, completion or 0, "completion_tokens_details.reasoning_tokens"),
        source="reported",
    )


def as_chat(usage: Usage) -> dict[str, Any]:
    prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
    told: dict[str, Any] = {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }
    for group, name in _DETAILS:
        if (count := getattr(usage, name)) is not None:
            told.setdefault(group, {})[name] = count
    return told


def _part(usage: object, whole: int, *paths: str) -> int | None:
    counts = (_count(usage, *path.split(".")) for path in paths)
    return next((min(count, whole) for count in counts if count is not None), None)


def _count(value: object, *path: str) -> int | None:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if type(value) is int and 0 <= value < 2**31 else None


def estimate_text(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


def estimate_prompt(body: Mapping[str, Any]) -> int:
    given = (body[key] for key in _PROMPTING if body.get(key))
    total = sum(sum(map(_estimate_value, each)) if _holds_objects(each) else _estimate_value(each) for each in given)
    messages = body.get("messages")
    return total + sum(map(_estimate_message, messages if isinstance(messages, Sequence) else ()))


def _holds_objects(value: object) -> TypeGuard[Sequence[Any]]:
    """Such as tools or turns, each of which may have been measured before."""
    return isinstance(value, _SEQUENCES) and 0 < len(value) <= _MAX_APART and isinstance(value[0], _MAPPINGS)


@memoized
def _estimate_message(message: object) -> int:
    if not isinstance(message, _MAPPINGS):
        return 0
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    said = sum(TOKENS_PER_ATTACHMENT if text is None else _estimate_value(text) for text in texts)
    return TOKENS_PER_MESSAGE + said + _estimate_value(message.get("tool_calls") or "")


@memoized
def _estimate_value(value: object) -> int:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return estimate_text(_RUN.sub(r"\1\1", text))


@dataclass(frozen=True)
class PromptSize:
    """Of a prompt, for those who must not count too few."""

    tokens: int
    """Above what usual tokenizers make of its text, in any script."""
    bytes: int
    """No tokenizer makes more of its text than this."""
    attachments: int


def size_of(*values: object) -> PromptSize:
    """Every string counts, whatever its field, since any may be put before the model."""
    counts = [_count_bytes([value for value in values if not _holds_objects(value)])]
    counts += map(_count_bytes, chain(*filter(_holds_objects, values)))
    size, dear, others, attachments = map(sum, zip(*counts, strict=True))
    return PromptSize(min(int(1.1 * dear + 0.4 * (size - dear)), size) + others, size + others, attachments)


@memoized
def _count_bytes(whole: object) -> tuple[int, int, int, int]:
    """The bytes of its text, the dear ones among them, its other values, and its attachments."""
    texts: list[str] = []
    others, attachments, level = 0, 0, [whole]
    while level:
        texts += [value for value in level if isinstance(value, str)]
        rest = [value for value in level if not isinstance(value, str)]
        lists = [value for value in rest if isinstance(value, _SEQUENCES)]
        objects = [value for value in rest if isinstance(value, _MAPPINGS)]
        opened = [each for each in objects if each.get("type") not in _ATTACHMENTS or _holds_text(each)]
        others, attachments = others + len(rest) - len(lists) - len(objects), attachments + len(objects) - len(opened)
        texts += map(str, chain(*opened))
        level = list(chain(*lists, *[each.values() for each in opened]))
    text = "\n".join([*texts, ""]).encode(errors="replace")
    dear = text.translate(None, _CHEAP)  # digits, signs, capitals and each byte of another script
    return len(text), len(dear), others, attachments


def _holds_text(part: Mapping[str, Any]) -> bool:
    return isinstance(source := part.get("source"), dict) and source.get("type") in ("text", "content")


def length_limit(params: Mapping[str, Any]) -> int | None:
    """The most tokens that these parameters let a reply have."""
    limits = (params.get(key) for key in LENGTH_KEYS)
    return min((int(limit) for limit in limits if isinstance(limit, int | float) and limit >= 1), default=None)
