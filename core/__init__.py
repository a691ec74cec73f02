"""What a plugin may import. Every other module is internal, and may change."""

from passgate.agents import Agent, DoesNotApply, Prompt, Turn
from passgate.checks import Block, Candidate, Case, CaseResult, Check, Unverifiable, VisibleTests
from passgate.hooks import hookimpl
from passgate.jobs import Environment, Job, SandboxUnavailable
from passgate.providers import Unreachable, UpstreamError, UpstreamResponse
from passgate.sensors import Reading, SensorError
from passgate.tasks import Attempt, Attempts, Cost, Limits, ModelName, Outcome, Task

__all__ = [
    "Agent",
    "Attempt",
    "Attempts",
    "Block",
    "Candidate",
    "Case",
    "CaseResult",
    "Check",
    "Cost",
    "DoesNotApply",
    "Environment",
    "Job",
    "Limits",
    "ModelName",
    "Outcome",
    "Prompt",
    "Reading",
    "SandboxUnavailable",
    "SensorError",
    "Task",
    "Turn",
    "Unreachable",
    "Unverifiable",
    "UpstreamError",
    "UpstreamResponse",
    "VisibleTests",
    "hookimpl",
]
