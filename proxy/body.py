"""Reads a request's body, and refuses one that is too large, too deep or of the wrong shape."""

import json
import math
from functools import partial
from typing import Annotated, Any, NoReturn, TypeVar

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, StringConstraints, ValidationError, WithJsonSchema
from starlette.requests import Request

from passgate import json_codec
from passgate.proxy.errors import ApiError

MAX_BYTES = 32 * 2**20
_CONTENTS = (str, list, type(None))
_UNION_LABELS = ("str", "constrained-str", "[key]")  # what pydantic adds to an error's location

_Object = InstanceOf[dict[str, Any]]  # it is not copied
_Message = Annotated[  # `_fault_in` holds it to this
    Any,
    WithJsonSchema({"type": "object", "properties": {"role": {"type": "string"}, "content": {}}, "required": ["role"]}),
]
Label = Annotated[str, StringConstraints(max_length=256)]
Schema = TypeVar("Schema", bound=BaseModel)


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class Extension(_Strict):
    """The request's `passgate` object."""

    model_config = ConfigDict(extra="forbid")

    tests: str | list[str] | None = None
    language: Label | None = None
    session: Label | None = None
    task_id: Label | int | None = None
    tags: dict[Label, Label | int | float | bool] | None = Field(default=None, max_length=64)


class _StreamOptions(_Strict):
    include_usage: bool | None = None


class Envelope(_Strict):
    """The fields that the gate itself reads. The upstream judges the rest."""

    model: Label = ""
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: int | None = None
    max_tokens: float | None = None
    max_completion_tokens: float | None = None
    temperature: float | None = None
    seed: int | None = None
    passgate: Extension | None = None


class ChatEnvelope(Envelope):
    messages: list[_Message] = Field(min_length=1)


class MessagesEnvelope(Envelope):
    messages: list[_Message] = Field(min_length=1)
    tools: list[_Object] | None = None


class ResponsesEnvelope(Envelope):
    input: str | list[_Object] | None = None
    tools: list[_Object] | None = None
    max_output_tokens: int | None = None
    previous_response_id: str | None = None


async def read_bytes(request: Request) -> bytes:
    """Unlike `request.body()`, it keeps no copy for as long as the reply streams."""
    _refuse_if_large(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        _refuse_if_large(size := size + len(chunk))
    return b"".join(chunks)


def _refuse_if_large(size: int) -> None:
    if size > MAX_BYTES:
        raise ApiError(413, f"The body is over {MAX_BYTES >> 20} MiB.", "request_too_large")


def decode(raw: bytes) -> dict[str, Any]:
    try:
        body = json_codec.decode(raw, partial(json.loads, parse_constant=_refuse_number, parse_float=_finite))
        json_codec.count_values(body)
    except RecursionError:
        raise ApiError(400, f"The body is nested more than {json_codec.MAX_DEPTH} deep.", "request_too_deep") from None
    except ValueError as error:
        raise ApiError(400, f"The body is not valid JSON: {error}", "invalid_json") from None
    if not isinstance(body, dict):
        raise ApiError(400, "The body should be a JSON object.", "invalid_type")
    return body


def validate(body: dict[str, Any], schema: type[Schema]) -> Schema:
    try:
        envelope = schema.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        param = ".".join(str(part) for part in first["loc"] if part not in _UNION_LABELS)
        problem = (
            "Input should be an object"
            if first["type"] in ("model_type", "dict_type", "is_instance_of")
            else first["msg"]
        )
        raise ApiError(400, f"{param}: {problem}.", "invalid_type", param) from None
    for index, message in enumerate(getattr(envelope, "messages", ())):  # pydantic would copy each
        if fault := _fault_in(message):
            param = f"messages.{index}{fault[0]}"
            raise ApiError(400, f"{param}: {fault[1]}.", "invalid_type", param)
    return envelope


def _fault_in(message: object) -> tuple[str, str] | None:
    if not isinstance(message, dict):
        return "", "Input should be an object"
    if not isinstance(message.get("role"), str):
        return ".role", "Input should be a valid string" if "role" in message else "Field required"
    if not isinstance(message.get("content"), _CONTENTS):
        return ".content", "Input should be a string or a list of parts"
    return None


def _refuse_number(text: str) -> NoReturn:
    raise ValueError(f"{text[:30]} is not a finite number")


def _finite(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _refuse_number(text)
