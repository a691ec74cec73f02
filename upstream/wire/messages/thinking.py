"""Anthropic's `thinking`, as Chat's `reasoning_effort` and back."""

from collections.abc import Mapping
from typing import Any

from passgate.upstream.wire.values import Json, objects

SMALLEST_BUDGET = 1024
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 30720}


def effort_of(body: Mapping[str, Any]) -> str | None:
    thinking = body.get("thinking") or {}
    if thinking.get("type") in (None, "disabled"):
        return None
    if effort := (body.get("output_config") or {}).get("effort"):
        return effort if effort in ("low", "medium") else "high"  # few servers know a higher one
    if budget := thinking.get("budget_tokens"):
        return next((name for name in ("low", "medium") if budget <= _BUDGETS[name]), "high")
    return None


def set_effort(body: Json, effort: str, *, by_budget: bool) -> None:
    thinking = body.get("thinking") or {}
    if effort == "none":
        switch_off(body)
    elif effort not in _BUDGETS:
        raise ValueError(f"it should be none or one of {', '.join(_BUDGETS)}")
    elif by_budget or thinking.get("type") == "enabled":
        body["thinking"] = {**thinking, "type": "enabled", "budget_tokens": _BUDGETS[effort]}
    else:
        body["thinking"] = {**thinking, "type": "adaptive"}
        body["output_config"] = {**(body.get("output_config") or {}), "effort": effort.replace("minimal", "low")}


def is_on(body: Mapping[str, Any]) -> bool:
    return (body.get("thinking") or {}).get("type") not in (None, "disabled")


def switch_off(body: Json) -> None:
    body.pop("thinking", None)
    if edits := objects((body.get("context_management") or {}).get("edits")):  # these are refused without thinking
        others = [edit for edit in edits if not str(edit.get("type")).startswith("clear_thinking")]
        body["context_management"] = body["context_management"] | {"edits": others}


def fit_budget(body: Json) -> None:
    """A budget must leave room for the answer within `max_tokens`, which a limit may have cut."""
    budget, most = (body.get("thinking") or {}).get("budget_tokens"), body.get("max_tokens")
    if budget and most and budget >= most:
        if most > SMALLEST_BUDGET:
            body["thinking"] = body["thinking"] | {"budget_tokens": max(int(most) // 2, SMALLEST_BUDGET)}
        else:
            switch_off(body)


def fit_turn(body: Json, began_without_thinking: bool) -> None:
    """Thinking by budget cannot start in the middle of a tool loop, and no thinking goes with sampling settings."""
    if began_without_thinking and (body.get("thinking") or {}).get("type") == "enabled":
        switch_off(body)
    if is_on(body):
        for key in ("temperature", "top_k", "top_p"):
            body.pop(key, None)
