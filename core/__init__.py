"""What a plugin may import. Every other module is internal, and may change."""

from passgate.agents import Agent, DoesNotApply, Prompt, Turn
from passgate.checks import Block, Candidate, Case, CaseResult, Check, Unverifiable, VisibleTests
from passgate.hooks import hookimpl
from passgate.jobs import Environment, Job, Layer, Runtime, SandboxUnavailable, UserConfig
from passgate.providers import Unreachable, UpstreamError, UpstreamResponse
from passgate.sensors import Reading, SensorError
from passgate.tasks import Attempt, Attempts, Cost, Limits, ModelName, Outcome, Task
from passgate.toolchains import Installed, Output, Plan, Project, Report, ReportedTest, Toolchain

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
    "Installed",
    "Job",
    "Layer",
    "Limits",
    "ModelName",
    "Outcome",
    "Output",
    "Plan",
    "Project",
    "Prompt",
    "Reading",
    "Report",
    "ReportedTest",
    "Runtime",
    "SandboxUnavailable",
    "SensorError",
    "Task",
    "Toolchain",
    "Turn",
    "Unreachable",
    "Unverifiable",
    "UpstreamError",
    "UpstreamResponse",
    "UserConfig",
    "VisibleTests",
    "hookimpl",
]
