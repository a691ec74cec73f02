"""Reads and checks the YAML config."""

from passgate.config.document import ConfigError
from passgate.config.loader import Config, Route, for_upstream, load, load_for_analysis

__all__ = ["Config", "ConfigError", "Route", "for_upstream", "load", "load_for_analysis"]
