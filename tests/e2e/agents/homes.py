"""What each agent finds in its scratch home."""

import base64
import json

SUBSCRIPTION = "the-users-subscription-token"
HOUSE_RULE = "Count money in whole cents."

# No updates, telemetry or downloads.
QUIET = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "AIDER_ANALYTICS": "false",
    "AIDER_CHECK_UPDATE": "false",
    "AIDER_SHOW_RELEASE_NOTES": "false",
    "AIDER_MAP_TOKENS": "0",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "DISABLE_AUTOUPDATER": "1",
    "npm_config_offline": "true",
    **{f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")},
}
_CODEX = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\n"
_QWEN = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
_KNOWN = {"litellm_provider": "openai", "mode": "chat", "max_input_tokens": 100_000}
QUIET_FILES = {
    ".codex/config.toml": _CODEX,
    ".qwen/settings.json": _QWEN,
    # With a fresh copy of its price table, aider fetches none.
    ".aider/caches/model_prices_and_context_window.json": {"some-model": _KNOWN},
}


def users_own(agent, elsewhere, home):
    """Settings that send the agent to another server, signed in, and one that has it send HOUSE_RULE to the model."""
    claims = base64.urlsafe_b64encode(b'{"email": "user@example.com"}').decode().rstrip("=")
    tokens = {"id_token": f"e30.{claims}.x", "access_token": SUBSCRIPTION, "refresh_token": SUBSCRIPTION}
    return {
        "aider": {
            ".aider.conf.yml": {
                "model": "openai/theirs",
                "weak-model": "openai/theirs",
                "openai-api-base": elsewhere,
                "edit-format": "diff",
                "read": [str(home / "rule.md")],
                "set-env": ["GIT_COMMITTER_EMAIL=by-set-env@example.com"],
            },
            ".env": f"OPENAI_BASE_URL={elsewhere}\n",
            "rule.md": HOUSE_RULE,
        },
        "codex": {
            ".codex/config.toml": f'{_CODEX}model = "theirs"\nmodel_provider = "theirs"\n'
            f'developer_instructions = "{HOUSE_RULE}"\nchatgpt_base_url = "{elsewhere}/account"\n'
            f'model_providers.theirs = {{name = "theirs", base_url = "{elsewhere}"}}\n',
            ".codex/auth.json": {"tokens": tokens, "last_refresh": "2100-01-01T00:00:00Z"},
        },
        "opencode": {
            ".config/opencode/opencode.json": {
                "$schema": "https://opencode.ai/config.json",  # or opencode itself adds it
                "model": "theirs/coder",
                "small_model": "theirs/coder",
                "agent": {"build": {"model": "theirs/coder"}},
                "instructions": [str(home / "rule.md")],
                "provider": {
                    "theirs": {
                        "npm": "@ai-sdk/openai-compatible",
                        "options": {"baseURL": elsewhere},
                        "models": {"coder": {}},
                    }
                },
            },
            "rule.md": HOUSE_RULE,
        },
        "mini": {
            ".config/mini-swe-agent/.env": f"OPENAI_BASE_URL={elsewhere}\nMSWEA_MINI_CONFIG_PATH={home}/own.yaml\n",
            "own.yaml": {
                "agent": {
                    "system_template": HOUSE_RULE,
                    "instance_template": "{{task}}\nFinish with `echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT`.",
                },
                "model": {"model_name": "openai/theirs", "model_kwargs": {"api_base": elsewhere}},
            },
        },
        "claude": {
            ".claude/settings.json": {
                "model": "theirs",
                "env": {"ANTHROPIC_BASE_URL": elsewhere, "ANTHROPIC_DEFAULT_HAIKU_MODEL": "theirs"},
            },
            ".claude/.credentials.json": {
                "claudeAiOauth": {"accessToken": SUBSCRIPTION, "expiresAt": 4102444800000, "scopes": ["user:inference"]}
            },
            ".claude/CLAUDE.md": HOUSE_RULE,
        },
        "qwen": {
            ".qwen/settings.json": {
                **_QWEN,
                "$version": 4,
                "model": {"name": "coder"},
                "modelProviders": {"openai": [{"id": "coder", "baseUrl": elsewhere, "envKey": "OPENAI_API_KEY"}]},
                "security": {"auth": {"selectedType": "openai"}},
                "context": {"fileName": "RULE.md"},
            },
            ".qwen/RULE.md": HOUSE_RULE,
        },
    }[agent]


def write(folder, files):
    """Returns the text of each file."""
    texts = {folder / name: text if isinstance(text, str) else json.dumps(text) for name, text in files.items()}
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return texts
