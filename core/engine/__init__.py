"""Runs a policy over one request. Start reading at `gate.py`, and then `loop.py`."""
