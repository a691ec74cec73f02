"""Runs inside the box: see `sandbox/box/__init__.py`."""
