"""The seam between a repository's verdict and the ecosystems that it is written in."""

from passgate.toolchains.interface import HELPERS, Installed, Plan, Project, Toolchain, table
from passgate.toolchains.reports import Output, Report, ReportedTest

__all__ = ["HELPERS", "Installed", "Output", "Plan", "Project", "Report", "ReportedTest", "Toolchain", "table"]
