"""Converts the config of a LiteLLM proxy."""

from passgate.config.litellm.converter import Conversion, convert

__all__ = ["Conversion", "convert"]
