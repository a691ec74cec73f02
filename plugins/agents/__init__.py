"""The agents that passgate knows."""

from collections.abc import Mapping

from passgate.agents import Agent
from passgate.hooks import hookimpl
from passgate.plugins.agents import mini


@hookimpl
def passgate_agents() -> Mapping[str, Agent]:
    return {"mini": mini.Mini()}
