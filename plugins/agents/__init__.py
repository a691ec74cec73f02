"""The agents that passgate knows."""

from collections.abc import Mapping

from passgate.hooks import hookimpl
from passgate.plugins.agents import claude, cline, codex, continue_dev, goose, mini, opencode, openhands, qwen
from passgate.plugins.agents.aider.agent import Aider
from passgate.verify.turns.agent import Agent


@hookimpl
def passgate_agents() -> Mapping[str, Agent]:
    """The first to recognise a request serves it, so those that a header names come first."""
    return {
        "codex": codex.Codex(),
        "claude": claude.ClaudeCode(),
        "opencode": opencode.Opencode(),
        "qwen": qwen.Qwen(),
        "goose": goose.Goose(),
        "cline": cline.Cline(),
        "aider": Aider(),
        "mini": mini.Mini(),
        "openhands": openhands.OpenHands(),
        "continue": continue_dev.Continue(),
    }
