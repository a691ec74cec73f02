"""Runs a policy over one request. Start reading at `loop.py`."""
