"""One entry of `model_list`, as the keys of a model or a deployment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from passgate.config.document import named
from passgate.config.litellm.includes import mapping
from passgate.metering import prices
from passgate.plugins.providers.via_litellm import CLIENT_FIELDS
from passgate.providers import ModelSettings

# For each of these, litellm sends OpenAI's own format to api_base + /chat/completions.
_OPENAI_COMPATIBLE = (
    "openai",
    "custom_openai",
    "openai_like",
    "hosted_vllm",
    "lm_studio",
    "llamafile",
    "litellm_proxy",
)
_MODES = ("chat", "completion", "embedding", "responses")
# The router's and the proxy's own settings, and those that would make calls that passgate cannot meter.
_NOT_FOR_A_CALL = re.compile(
    r"[io]?[rt]p[md]|order|tags|tag_regex|region_name|guardrails|cooldown_time|daily_reset_time|max_file_size_mb"
    r"|(?:max|num)_retries|retry_policy|\w*fallback\w*|\w+_timeout|\w*timeout_by_\w+|\w*budget(?:_duration)?|\w*cost\w*"
    r"|configurable_clientside_auth_params|use_in_pass_through|default_api_key_\w+|\w*keepalive\w*|\w+_router_\w+"
    r"|stream|model_info|litellm_\w+|.*[:= ].*"
)
_PLACEHOLDERS = {"base_url": "http://127.0.0.1"}


@dataclass(kw_only=True)
class Entry:
    name: str
    keys: dict[str, Any] = field(default_factory=dict)
    """Empty if the entry is left out."""
    shares: dict[str, Any] = field(default_factory=dict)
    """Its `weight`, `rpm` and `tpm`, by the first of which LiteLLM spreads the load."""
    is_chat: bool = True
    notes: list[str] = field(default_factory=list)


def convert(data: object, where: str, credentials: Mapping[str, Any], defaults: Mapping[str, Any]) -> Entry:
    """Raises ValueError. No message or note quotes a value."""
    rest = mapping(data, where)
    params = mapping(rest.pop("litellm_params", None), f"{where}.litellm_params")
    info = mapping(rest.pop("model_info", None), f"{where}.model_info")
    if not isinstance(name := rest.pop("model_name", None), str | int | float) or name == "":
        raise ValueError(f"{where}: model_name is required")
    if not isinstance(params.get("model"), str) or not params["model"]:
        raise ValueError(f"{where}: litellm_params.model is required")
    mode = info.pop("mode", "chat")
    entry = Entry(name=str(name), is_chat=mode != "embedding")
    if why := _why_unsupported(entry.name, params["model"], mode, info):
        entry.notes.append(f"left out, since {why}")
        return entry
    if credential := params.pop("litellm_credential_name", None):
        if str(credential) not in credentials:
            entry.notes.append("its litellm_credential_name is not in credential_list: give it an api_key")
        params = credentials.get(str(credential), {}) | params
    params = {**defaults, **params}
    params.update({key: rest.pop(key) for key in ("rpm", "tpm") if key in rest})
    entry.shares = {key: params[key] for key in ("weight", "rpm", "tpm") if key in params}
    params.pop("weight", None)
    figures = {
        "price": _price(params, info, entry.notes),
        "context": info.pop("max_input_tokens", None),
        "timeout": params.pop("timeout", None),
        "concurrency": params.pop("max_parallel_requests", None),
    }
    lost = [key for key in params if _NOT_FOR_A_CALL.fullmatch(key)]
    served = _serving({key: value for key, value in params.items() if key not in lost}, entry.notes)
    entry.keys = {key: value for key, value in (served | figures).items() if value not in (None, "", {})}
    _check(entry.keys, where)
    if lost := [*map(named, [*lost, *rest]), *(f"model_info.{named(key)}" for key in info)]:
        entry.notes.append(f"not carried over: {', '.join(lost)}")
    return entry


def _why_unsupported(name: str, model: str, mode: object, info: dict[str, Any]) -> str | None:
    if "*" in name + model:
        return "passgate has no wildcards: list each model"
    if model.startswith("auto_router/"):
        return "it is one of LiteLLM's own routers"
    if mode not in _MODES:
        return "its mode is not chat, completion or embedding"
    return "it is blocked" if info.pop("blocked", False) else None


def _serving(params: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    model, key = params.pop("model"), params.pop("api_key", None)
    url = params.pop("api_base", params.pop("base_url", None))
    if (chosen := params.pop("custom_llm_provider", None)) and not model.startswith(f"{chosen}/"):
        model = f"{chosen}/{model}"
    if overriding := sorted(params.keys() & CLIENT_FIELDS):
        notes.append(f"a client can no longer override {', '.join(overriding)}")
    provider, _, bare = model.partition("/")
    is_compatible = url and provider in _OPENAI_COMPATIBLE and bare and not bare.startswith("responses/")
    if is_compatible and (needed := params.keys() - CLIENT_FIELDS - {"extra_body", "drop_params"}):
        notes.append(f"it goes through litellm, which is slower, for the sake of {', '.join(sorted(needed))}")
    elif is_compatible:
        if key is None:
            notes.append("it is called directly and with no key. If LiteLLM took one from the environment, set api_key")
        if params.pop("drop_params", None):
            notes.append("it is called directly, so drop_params does not apply")
        body = mapping(params.pop("extra_body", None), "extra_body")
        url = str(url).rstrip("/").removesuffix("/chat/completions")
        return {"base_url": url, "model": bare, "api_key": key, "params": params | body}
    return {"model": model, "provider": url and "litellm", "base_url": url, "api_key": key, "params": params}


def _price(params: dict[str, Any], info: dict[str, Any], notes: list[str]) -> dict[str, float] | None:
    rates = {}
    for ours, theirs in prices.TABLE_KEYS.items():
        if (rate := params.pop(theirs, info.pop(theirs, None))) is not None:
            try:
                rates[ours] = round(float(rate) * 1e6, 9)
            except (TypeError, ValueError, OverflowError):
                notes.append(f"not carried over: {theirs}, which is not a number")
    if base := params.pop("base_model", info.pop("base_model", None)):  # what an Azure deployment really is
        if listed := prices.price_of(ModelSettings(model=str(base))):
            rates = listed.model_dump(exclude_none=True) | rates
        else:
            notes.append("not carried over: base_model, which has no listed price")
    if rates.keys() == {"input"} and "embed" in params["model"].lower():
        rates["output"] = 0
    if rates and not rates.keys() >= {"input", "output"}:
        notes.append("not carried over: its price, which needs both input_cost_per_token and output_cost_per_token")
        return None
    return rates


def _check(keys: Mapping[str, Any], where: str) -> None:
    """The variables need not be set yet."""
    filled = {key: _PLACEHOLDERS.get(key, "1") if str(value).startswith("${") else value for key, value in keys.items()}
    try:
        ModelSettings.model_validate(filled)
    except ValidationError as error:
        problem = error.errors()[0]
        theirs = {"base_url": "api_base", "concurrency": "max_parallel_requests", "context": "max_input_tokens"}
        key = theirs.get(str(problem["loc"][0]), problem["loc"][0])
        raise ValueError(
            f"{where}: {key}: {problem['msg'].removeprefix('Value error, ').removeprefix('Input ')}"
        ) from None
