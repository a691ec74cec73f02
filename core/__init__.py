"""What a plugin may import. Every other module is internal, and may change."""

from passgate.checks import Block, Candidate, Case, CaseResult, Check, Unverifiable, VisibleTests
from passgate.hooks import hookimpl
from passgate.jobs import Environment, Job, Layer, Runtime, SandboxUnavailable, UserConfig
from passgate.policy import Attempt, Attempts, Cost, Limits, ModelName, Outcome, Task
from passgate.providers import Unreachable, UpstreamError, UpstreamResponse
from passgate.sensors import Reading, SensorError
from passgate.toolchains import Installed, Output, Plan, Project, Report, ReportedTest, Toolchain
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import DoesNotApply, Prompt, Turn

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
