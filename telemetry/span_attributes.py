"""What a span says. Only names, counts and fixed words: a reason or an error's message may quote code."""

from typing import Any
from urllib.parse import urlsplit

from passgate.checks import Check
from passgate.jobs import Findings, Job
from passgate.metering.tokens import length_limit
from passgate.records import Call, Request, Result

Attributes = dict[str, Any]

MAX_TEXT_LENGTH = 200
_OPERATIONS = {"completions": "text_completion", "embeddings": "embeddings"}
# litellm's prefixes, where the conventions have another name.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}


def of_request(request: Request) -> Attributes:
    path = f"/v1/{request.path}"
    return _sendable(
        {"http.request.method": "POST", "http.route": path, "passgate.id": request.id, "passgate.route": request.name}
    )


def of_result(result: Result) -> Attributes:
    """The totals are not under `gen_ai.usage`, where a sum over a trace would count them twice."""
    request, is_pending = result.request, result.mode == "observe"
    return _sendable(
        {
            "gen_ai.conversation.id": request.session,
            "passgate.policy": result.policy,
            "passgate.policy_version": result.policy_version,
            "passgate.mode": result.mode,
            "passgate.verdict": None if is_pending else result.verdict,
            "passgate.attempts": len(result.calls),
            "passgate.bounces": result.conclusion.bounces,
            "passgate.usd": result.total("usd"),
            "passgate.joules": result.total("joules"),
        }
    )


def of_call(request: Request, call: Call) -> Attributes:
    """Those that a sampler may want, and so are there from the start."""
    return _sendable(
        {
            "gen_ai.operation.name": _OPERATIONS.get(request.path, "chat"),
            "gen_ai.provider.name": _provider(call),
            "gen_ai.request.model": call.plan.model.model or None,
            "gen_ai.conversation.id": request.session,
            "passgate.id": request.id,
            "passgate.attempt": call.plan.number,
            "passgate.action": call.plan.action,
            "passgate.model": call.attempt.model,
        }
    )


def of_outcome(call: Call) -> Attributes:
    params, server = call.plan.params, urlsplit(call.plan.model.base_url or "")
    attributes: Attributes = {
        "gen_ai.provider.name": _provider(call),  # the deployment is known only now
        "gen_ai.request.model": call.plan.model.model or None,
        "server.address": server.hostname,
        "server.port": server.port or {"http": 80, "https": 443}.get(server.scheme),
        "gen_ai.request.stream": True if params.get("stream") else None,
        "gen_ai.request.max_tokens": _whole(length_limit(params)),
        "gen_ai.request.seed": _whole(params.get("seed")),
        "gen_ai.request.temperature": _real(params.get("temperature")),
        "gen_ai.request.top_p": _real(params.get("top_p")),
        "passgate.deployment": call.exchange.deployment,
        "passgate.tokens_source": call.usage.source,
        "passgate.usd": call.exchange.bill.usd,
        "passgate.joules": call.exchange.energy.joules,
    }
    if call.reply and call.reply.finish_reason:
        attributes["gen_ai.response.finish_reasons"] = [_text(call.reply.finish_reason)]
    if (usage := call.usage).source == "reported":  # the conventions mean the provider's own counts
        attributes |= {
            "gen_ai.usage.input_tokens": usage.prompt_tokens,
            "gen_ai.usage.output_tokens": usage.completion_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        }
    return _sendable(attributes) | (of_check(call.check) if call.check else {})


def of_job(job: Job) -> Attributes:
    return _sendable({"passgate.environment": job.environment.name})


def of_check(check: Check) -> Attributes:
    if isinstance(check, Findings):  # the verdict is its caller's to give
        return {}
    attributes: Attributes = {"passgate.verdict": check.verdict, "passgate.failure": check.failure}
    if check.results:
        attributes |= {"passgate.tests_passed": check.tests_passed, "passgate.tests_total": len(check.results)}
    return _sendable(attributes)


def _provider(call: Call) -> str:
    model = call.plan.model
    if model.provider_name == "litellm" and "/" in model.model:
        prefix = model.model.partition("/")[0]
        return _PROVIDERS.get(prefix, prefix)
    return "anthropic" if model.api == ("messages",) else model.provider_name


def _whole(value: object) -> int | None:
    """A number that OTLP cannot carry would cost its whole batch."""
    return value if type(value) is int and abs(value) < 2**63 else None


def _real(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e6 else None


def _text(text: str) -> str:
    """So would half a surrogate pair, which JSON can carry."""
    return text[:MAX_TEXT_LENGTH].encode(errors="replace").decode()


def _sendable(attributes: Attributes) -> Attributes:
    return {
        key: _text(value) if isinstance(value, str) else value for key, value in attributes.items() if value is not None
    }
