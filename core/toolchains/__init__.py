"""The interface between a repository's verdict and the ecosystems that it is written in."""

from passgate.toolchains.interface import HELPERS_FOLDER, Installed, Plan, Project, Toolchain, TracePatterns, table
from passgate.toolchains.reports import Output, Report, ReportedTest

__all__ = [
    "HELPERS_FOLDER",
    "Installed",
    "Output",
    "Plan",
    "Project",
    "Report",
    "ReportedTest",
    "Toolchain",
    "TracePatterns",
    "table",
]
