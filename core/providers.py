"""The seam between the engine and whatever serves a model."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol, Self
from urllib.parse import urlsplit

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

from passgate.tasks import Settings
from passgate.wire.values import Api


class Price(Settings):
    """Dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached: NonNegativeFloat | None = None
    """Prompt tokens read from a cache. Like `cache_write`, it defaults to `input`."""
    cache_write: NonNegativeFloat | None = None
    reasoning: NonNegativeFloat | None = None
    """Defaults to `output`."""


class ModelSettings(Settings):
    """One entry of the config's `models`."""

    model: str
    base_url: str | None = None
    api: tuple[Api, ...] = Field(default=("chat",), min_length=1)
    """Those that `base_url` speaks. A client of any other is translated to the first."""
    api_key: SecretStr | None = None
    provider: str | None = None
    local: bool = False
    """Prompts sent to it stay in the organisation."""
    context: PositiveInt | None = None
    meter: str | None = None
    price: Price | None = None
    timeout: PositiveFloat | None = None
    params: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("base_url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        return None if url is None else checked_url(url)

    @field_validator("api", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _api_has_a_server(self) -> Self:
        if self.provider_name == "litellm" and self.api != ("chat",):
            raise ValueError("`api` is for a base_url that is called directly; litellm chooses its own")
        return self

    @property
    def provider_name(self) -> str:
        return self.provider or ("openai" if self.base_url else "litellm")


def checked_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should be a URL such as http://127.0.0.1:8080/v1")
    if parts.username or parts.password:
        raise ValueError("should not hold a user name or password: use api_key")
    return parts._replace(path=parts.path.rstrip("/")).geturl()


@dataclass(frozen=True)
class UpstreamResponse:
    """An answer in the format of the path that was called, whatever its status."""

    status: int
    headers: Mapping[str, str]
    """Names in lower case."""
    chunks: AsyncIterator[bytes]


class UpstreamError(Exception):
    """The call broke off."""


class Unreachable(UpstreamError):
    """The call never reached the model, and so cost nothing."""


class Provider(Protocol):
    """Speaks OpenAI's format on behalf of some servers. It never retries: each call must be metered."""

    def post(
        self, model: ModelSettings, path: str, body: Mapping[str, Any], headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[UpstreamResponse]:
        """Call `chat/completions`, `completions` or `embeddings`. Leaving the context stops the call.

        The path is `responses` or `messages` only for a model whose `api` names it.
        """

    async def prepare(self) -> None:
        """Do any slow start-up ahead of the first call."""

    async def probe(self, model: ModelSettings) -> str:
        """Check a model without spending tokens, for `doctor`. Raises UpstreamError, saying how to mend it."""

    async def close(self) -> None:
        """Release connections."""
