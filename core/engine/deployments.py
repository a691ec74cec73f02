"""Spreads a model's calls over its deployments."""


class Deployments:
    """Their load and health, which outlast a change of the config."""
