"""How each agent is pointed at the proxy: by whatever outranks its settings files, which stay in force otherwise."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from passgate.cli.run.arguments import flags_in, take, with_last
from passgate.config import ConfigError

NO_KEY = "passgate"
"""Agents insist on a key, and with none some would send the token of the user's subscription."""

Launch = tuple[list[str], dict[str, str]]
"""Arguments, and environment variables."""


@dataclass(frozen=True, kw_only=True)
class Target:
    url: str
    model: str
    other_models: Mapping[str, str]
    """What the user asked for by flags such as `--weak-model`."""
    needs_key: bool
    """The agent's key goes on to the upstream."""
    environment: Mapping[str, str]
    scratch: Path

    def key(self, variable: str = "OPENAI_API_KEY") -> str:
        return (self.needs_key and self.environment.get(variable)) or NO_KEY

    def write(self, name: str, settings: Mapping[str, Any]) -> str:
        (self.scratch / name).write_text(json.dumps(settings))
        return str(self.scratch / name)


@dataclass(frozen=True)
class Models:
    main: str | None
    others: Mapping[str, str]


@dataclass(frozen=True)
class Launcher:
    point: Callable[[Target, list[str]], Launch]
    model_flags: Sequence[str] = ()
    other_model_flags: Sequence[str] = ()
    prefix: str = ""
    """What the agent puts before a model's name."""
    bypassing_flags: Sequence[str] = ()

    def without_models(self, arguments: list[str]) -> tuple[list[str], Models]:
        if bypassing := sorted(flags_in(arguments).intersection(self.bypassing_flags)):
            raise ConfigError(f"With {bypassing[0]} the agent would not go through the proxy. Leave it out.")

        def named(flags: Sequence[str]) -> str | None:
            nonlocal arguments
            arguments, names = take(arguments, flags)
            return names[-1].removeprefix(self.prefix) if names else None

        models = Models(named(self.model_flags), {f: name for f in self.other_model_flags if (name := named([f]))})
        return arguments, models

    def launch(self, target: Target, arguments: list[str]) -> Launch:
        arguments, added = self.point(target, arguments)
        environment = {**target.environment, **added}
        for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):  # a company's proxy cannot reach ours
            hosts = target.environment.get(name) or target.environment.get(other)
            environment[name] = hosts if hosts == "*" else ",".join(filter(None, (hosts, "127.0.0.1")))
        return arguments, environment


def _aider(target: Target, arguments: list[str]) -> Launch:
    flags = ["--model", f"openai/{target.model}", "--openai-api-base", target.url, "--no-show-model-warnings"]
    for flag in ("--weak-model", "--editor-model"):
        flags += [flag, f"openai/{target.other_models.get(flag, target.model)}"]
    # This variable outranks the flag, and a .env file outranks our environment. Spelt in full, --set-env would
    # replace the list of that name in the user's settings, where abbreviated it adds to it.
    flags += ["--set-en", f"OPENAI_BASE_URL={target.url}"]
    return with_last(arguments, flags), {"OPENAI_API_KEY": target.environment.get("OPENAI_API_KEY") or NO_KEY}


def _codex(target: Target, arguments: list[str]) -> Launch:
    provider = f'{{name = "passgate", base_url = "{target.url}", env_key = "PASSGATE_API_KEY", wire_api = "responses"}}'
    name = json.dumps(target.model, ensure_ascii=False)
    ours = [
        'model_provider="passgate"',
        f"model_providers.passgate={provider}",
        f"model={name}",
        f"review_model={name}",
    ]
    return with_last(arguments, _each("-c", ours)), {"PASSGATE_API_KEY": target.key()}


def _opencode(target: Target, arguments: list[str]) -> Launch:
    model = f"passgate/{target.model}"
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "passgate",
        "options": {"baseURL": target.url, "apiKey": "{env:PASSGATE_API_KEY}"},
        "models": {target.model: {}},
    }
    built_in = ("build", "plan", "general", "explore", "title", "summary", "compaction")
    ours = {
        "provider": {"passgate": provider},
        "enabled_providers": ["passgate"],
        "model": model,
        "small_model": model,
        "agent": {name: {"model": model} for name in built_in},
    }
    theirs = _settings(target.environment.get("OPENCODE_CONFIG_CONTENT") or "{}", "OPENCODE_CONFIG_CONTENT")
    return arguments, {"OPENCODE_CONFIG_CONTENT": json.dumps(_merged(theirs, ours)), "PASSGATE_API_KEY": target.key()}


def _claude(target: Target, arguments: list[str]) -> Launch:
    tiers = [f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("FABLE", "OPUS", "SONNET", "HAIKU")]
    clouds = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
    variables = {
        **_anthropic_variables(target),
        **dict.fromkeys([*tiers, "ANTHROPIC_SMALL_FAST_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"], target.model),
        **{f"CLAUDE_CODE_USE_{cloud}": "" for cloud in clouds},
    }
    arguments, given = take(arguments, ["--settings"])
    source = given[-1] if given else "{}"
    theirs = _settings(source if source.lstrip().startswith("{") else Path(source).read_text(), "--settings")
    # The `env` of a settings file outranks the environment, and --settings outranks the user's files.
    settings = target.write("claude.json", _merged(theirs, {"env": variables, "apiKeyHelper": ""}))
    others = [part for pair in target.other_models.items() for part in pair]
    return ["--settings", settings, "--model", target.model, *others, *arguments], variables


def _mini(target: Target, arguments: list[str]) -> Launch:
    arguments, theirs = take(arguments, ("-c", "--config"))
    # Any -c replaces the default config, so that is named again.
    home = Path.home() / ("Library/Application Support" if sys.platform == "darwin" else ".config")
    usual = Path(target.environment.get("XDG_CONFIG_HOME") or home) / "mini-swe-agent"
    saved = {**dotenv_values(Path(target.environment.get("MSWEA_GLOBAL_CONFIG_DIR") or usual) / ".env")}
    variables = {**saved, **target.environment}
    theirs = theirs or [variables.get("MSWEA_MINI_CONFIG_PATH") or "mini.yaml"]
    ours = [f"model_kwargs.{key}={target.url}" for key in ("api_base", "base_url")]
    ours += ["model_kwargs.custom_llm_provider=openai", "cost_tracking=ignore_errors"]  # it has no price for a route
    flags = ["--model", f"openai/{target.model}", *_each("-c", [*theirs, *(f"model.{key}" for key in ours)])]
    key = variables.get("OPENAI_API_KEY") or NO_KEY
    return with_last(arguments, flags), {"MSWEA_CONFIGURED": "true", "OPENAI_API_KEY": key}


def _qwen(target: Target, arguments: list[str]) -> Launch:
    # An entry of `modelProviders` outranks every flag, and only the system's settings outrank the user's.
    usual = "/Library/Application Support/QwenCode" if sys.platform == "darwin" else "/etc/qwen-code"
    system = Path(target.environment.get("QWEN_CODE_SYSTEM_SETTINGS_PATH") or f"{usual}/settings.json")
    defaults = target.environment.get("QWEN_CODE_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json")
    theirs = _settings(system.read_text(), str(system)) if system.exists() else {}
    ours = {"modelProviders": {"openai": []}, "fastModel": "", "proxy": ""}
    flags = ["--auth-type", "openai", "--model", target.model, "--openai-base-url", target.url]
    proxies = target.environment.keys() & {"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"}
    return [*flags, *arguments], {
        **dict.fromkeys(proxies, ""),  # it ignores NO_PROXY, and would send our loopback's traffic there
        "OPENAI_API_KEY": target.environment.get("OPENAI_API_KEY") or NO_KEY,
        "QWEN_CODE_SYSTEM_SETTINGS_PATH": target.write("qwen.json", _merged(theirs, ours)),
        "QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(defaults),
    }


def _unknown(target: Target, arguments: list[str]) -> Launch:
    variables = {"OPENAI_BASE_URL": target.url, "OPENAI_API_BASE": target.url, "OPENAI_API_KEY": target.key()}
    return arguments, variables | _anthropic_variables(target) | (
        {"OPENAI_MODEL": target.model} if target.model else {}
    )


def _anthropic_variables(target: Target) -> dict[str, str]:
    key, token = target.key("ANTHROPIC_API_KEY"), target.key("ANTHROPIC_AUTH_TOKEN")
    by_key = key != NO_KEY and token == NO_KEY
    return {
        "ANTHROPIC_BASE_URL": target.url.removesuffix("/v1"),
        "ANTHROPIC_API_KEY": key if by_key else "",
        "ANTHROPIC_AUTH_TOKEN": "" if by_key else token,
        **({"ANTHROPIC_MODEL": target.model} if target.model else {}),
    }


def _each(flag: str, values: Sequence[str]) -> list[str]:
    return [part for value in values for part in (flag, value)]


def _settings(text: str, source: str) -> Mapping[str, Any]:
    try:
        settings = json.loads(text)
    except ValueError as error:
        raise ConfigError(f"{source} should be plain JSON, so that passgate can add to it: {error}") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{source} should be a JSON object.")
    return settings


def _merged(theirs: Any, ours: Any) -> Any:
    if isinstance(theirs, Mapping) and isinstance(ours, Mapping):
        return {**theirs, **{key: _merged(theirs.get(key), value) for key, value in ours.items()}}
    return ours


_MODEL = ("-m", "--model")
UNKNOWN = Launcher(_unknown)
KNOWN = {
    "aider": Launcher(_aider, ["--model"], ["--weak-model", "--editor-model"], "openai/", ["--openai-api-base"]),
    "claude": Launcher(
        _claude,
        ["--model"],
        ["--fallback-model"],
        "",
        ["--cloud", "--environment", "--desktop", "--bg", "--background"],
    ),
    "codex": Launcher(_codex, _MODEL, bypassing_flags=["--oss", "--local-provider", "--remote", "--cloud"]),
    "mini": Launcher(_mini, _MODEL, prefix="openai/"),
    "opencode": Launcher(_opencode, _MODEL, prefix="passgate/", bypassing_flags=["--attach"]),
    "qwen": Launcher(_qwen, _MODEL, bypassing_flags=["--auth-type", "--openai-base-url", "--proxy"]),
}
KNOWN["mini-swe-agent"] = KNOWN["mini"]


def for_program(program: str) -> Launcher:
    return KNOWN.get(Path(program).stem, UNKNOWN)
