"""Points aider at the proxy."""

from passgate.plugins.agents.command_line import append_flags
from passgate.verify.turns.launcher import PLACEHOLDER_KEY, Launch, LaunchContext, Launcher

_OTHER_MODEL_FLAGS = ("--weak-model", "--editor-model")


def _prepare_launch(context: LaunchContext, arguments: list[str]) -> Launch:
    flags = ["--model", f"openai/{context.model}", "--openai-api-base", context.url, "--no-show-model-warnings"]
    for flag in _OTHER_MODEL_FLAGS:
        flags += [flag, f"openai/{context.other_models.get(flag, context.model)}"]
    # This variable outranks the flag, and a .env file outranks our environment. Spelt in full, --set-env would
    # replace the list of that name in the user's settings, where abbreviated it adds to it.
    flags += ["--set-en", f"OPENAI_BASE_URL={context.url}"]
    return append_flags(arguments, flags), {
        "OPENAI_API_KEY": context.environment.get("OPENAI_API_KEY") or PLACEHOLDER_KEY
    }


LAUNCHER = Launcher(
    _prepare_launch,
    model_flags=["--model"],
    other_model_flags=_OTHER_MODEL_FLAGS,
    model_prefix="openai/",
    refused_flags=["--openai-api-base"],
)
