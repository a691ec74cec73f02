"""What a plugin may import. Every other module is internal, and may change."""

from passgate.checks import Block, Candidate, Case, CaseResult, Check, Unverifiable, VisibleTests
from passgate.hooks import hookimpl
from passgate.jobs import Environment, Job, SandboxUnavailable
from passgate.providers import Unreachable, UpstreamError, UpstreamResponse
from passgate.sensors import Reading, SensorError
from passgate.tasks import Attempt, Attempts, Cost, Limits, ModelName, Outcome, Task

__all__ = [
    "Attempt",
    "Attempts",
    "Block",
    "Candidate",
    "Case",
    "CaseResult",
    "Check",
    "Cost",
    "Environment",
    "Job",
    "Limits",
    "ModelName",
    "Outcome",
    "Reading",
    "SandboxUnavailable",
    "SensorError",
    "Task",
    "Unreachable",
    "Unverifiable",
    "UpstreamError",
    "UpstreamResponse",
    "VisibleTests",
    "hookimpl",
]
